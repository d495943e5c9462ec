"""A progress bar that counts finished fits, and a way to stop the threads that work on them."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import numpy as np
from jax import Array
lazy from tqdm.auto import tqdm

from jaxreg.core.status import PENDING


class Progress:
    def __init__(self, bar: Any = None) -> None:
        self.bar, self.is_over, self.lock = bar, False, threading.Lock()

    def watcher(self) -> Callable[[Array], None]:
        """For one path, a function to call with its statuses after every round."""
        counted = 0

        def watch(status: Array) -> None:
            nonlocal counted
            if self.is_over:
                raise CancelledError
            if self.bar is not None:
                fresh = max(int(np.sum(np.asarray(status) != PENDING)) - counted, 0)
                counted += fresh
                with self.lock:
                    self.bar.update(fresh)

        return watch


@contextmanager
def tracking(fits: int, show: bool) -> Iterator[Progress]:
    if not show:
        yield Progress()
        return
    with tqdm(total=fits, unit="fit") as bar:
        yield Progress(bar)
