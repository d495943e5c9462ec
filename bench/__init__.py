"""Speed and robustness measurements. Run `python -m bench --help` from the checkout."""

import os

# The judge and a worker share a GPU, so neither may reserve most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
