"""Install each peer in its own environment: `python -m bench.install_peers`.

It needs micromamba, for glmnet and for the Python 3.12 that adelie, celer and glum are built for.
So what the workers import from `bench` must also run on that Python.
"""

import subprocess
import sys

from bench.solvers import PEERS


def from_conda_forge(name, *packages):
    return ["micromamba", "create", "-qy", "-p", PEERS / name, "-c", "conda-forge", *packages]


def with_pip(name, *packages, python=None):
    venv = [sys.executable, "-m", "venv", PEERS / name]
    yield from_conda_forge(name, f"python={python}", "pip") if python else venv
    yield [PEERS / name / "bin" / "python", "-m", "pip", "install", "-q", *packages]


RECIPES = {
    "scikit-learn": with_pip("sklearn", "scikit-learn>=1.10"),
    "adelie": with_pip("adelie", "adelie==1.1.52", "numpy<2", python="3.12"),
    "skglm": with_pip("skglm", "skglm==0.5"),
    "celer": with_pip("celer", "celer==0.7.4", python="3.12"),
    "glum": with_pip("glum", "glum==3.4.1", python="3.12"),
    "glmnet": [from_conda_forge("glmnet", "r-glmnet=5")],
}

if __name__ == "__main__":
    for name, commands in RECIPES.items():
        try:
            for command in commands:
                subprocess.run(command, check=True)
            print(f"{name}: installed")
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"{name}: not installed ({error})")
