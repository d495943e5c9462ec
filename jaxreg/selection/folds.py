"""From whatever names the folds to each fold's rows."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.core.losses import Logistic, Multinomial
from jaxreg.edge.containers import as_vector, read_array
from jaxreg.edge.entries import is_missing
from jaxreg.edge.messages import listed, warn
from jaxreg.edge.options import as_count
from jaxreg.edge.task import Task
from jaxreg.selection.scores import Score, get_class_membership
from jaxreg.solvers.control import frozen, is_traced

KINDS = 'a count, one fold id per row, a splitter, (train, test) pairs, or "loo"'


class Folds(NamedTuple):
    #: Per fold, the rows that are scored. Weightless ones are left out.
    tests: list[np.ndarray]
    #: Per fold, the rows that are fitted; None if the tests partition the rows and the rest are.
    trains: list[np.ndarray] | None

    def training_counts(self, fold: int, n: int) -> np.ndarray:
        if self.trains is None:
            return np.bincount(self.tests[fold], minlength=n) == 0
        return np.bincount(self.trains[fold], minlength=n)


def read_folds(task: Task, folds: Any, seed: int, score: Score) -> Folds:
    """A count is lowered until `score` is defined on every fold, if some count achieves that."""
    result = _split_rows(task, folds, seed)
    y: Any = frozen(task.model.y)
    if not score.required_class_count or is_traced(y):
        return result
    y = np.asarray(y)

    def find_undefined(split: Folds) -> np.ndarray:
        defined = [score.is_defined_on(y[rows], np.ones(len(rows))) for rows in split.tests]
        return np.flatnonzero(np.logical_not(defined))

    if not (undefined := find_undefined(result)).size:
        return result
    if isinstance(folds, int | np.integer):
        class_sizes = get_class_membership(y[np.concatenate(result.tests)]).sum(axis=0)
        for count in range(min(int(folds) - 1, class_sizes[class_sizes > 0].min()), 1, -1):
            if not find_undefined(fewer := _split_rows(task, count, seed)).size:
                return fewer
    requirement = f"The score ({score.name}) needs every class among a fold's held-out rows"
    if len(undefined) == len(result.tests):
        raise ValueError(f"{requirement}, and no fold has them. Use fewer, stratified folds.")
    warn(
        f"{requirement}. Of {len(result.tests)} folds, those at index {listed(undefined)} lack a "
        "class and are left out of the mean. Use stratified folds, or score='deviance'."
    )
    return result


def _split_rows(task: Task, folds: Any, seed: int) -> Folds:
    y, weights = frozen((task.model.y, task.model.weights))
    n, is_multinomial = len(y), isinstance(task.model.loss, Multinomial)
    y = y.argmax(axis=1) if is_multinomial else y
    counted = np.ones(n, bool) if is_traced(weights) else np.asarray(weights) > 0
    if isinstance(folds, jax.core.Tracer):
        raise TypeError("folds set the result's shape, so under jit close over a NumPy array.")
    if isinstance(folds, str | bool | float) or folds is None:
        raise ValueError(f"folds must be {KINDS}, not {folds!r}.")
    if isinstance(folds, int | np.integer):
        is_stratified = isinstance(task.model.loss, Logistic | Multinomial)
        classes = _concrete(y) > 0.5 if is_stratified else np.zeros(n)
        classes = _concrete(y) if is_multinomial else classes
        return _shuffled(as_count("folds", folds), classes, np.flatnonzero(counted), seed)
    if hasattr(folds, "split"):
        folds = folds.split(np.empty((n, 0)), None if is_traced(y) else np.asarray(y))
    if isinstance(folds, Iterator):
        folds = list(folds)
        if not folds:
            raise ValueError(
                "folds yielded no (train, test) pairs. A generator, such as KFold().split(X), is "
                "exhausted after one use; pass the splitter itself or a list of its pairs."
            )
    if isinstance(folds, list | tuple) and folds and _is_pair(folds[0]):
        return _from_pairs(folds, counted)
    return _from_ids(as_vector("folds", read_array("folds", folds), n), counted)


def _concrete(y: Any) -> np.ndarray:
    if is_traced(y):
        raise TypeError("Folds are stratified by y, which is traced. Give one fold id per row.")
    return np.asarray(y)


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _shuffled(count: int, classes: np.ndarray, rows: np.ndarray, seed: int) -> Folds:
    if not 2 <= count <= len(rows):
        raise ValueError(f"folds must be from 2 to the {len(rows)} rows with weight, not {count}.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be an integer, at least 0, not {seed!r}.")
    rows = np.random.default_rng(seed).permutation(rows)
    rows = rows[np.argsort(classes[rows], kind="stable")]  # dealt out class by class
    return Folds([np.sort(rows[fold::count]) for fold in range(count)], None)


def _from_ids(ids: np.ndarray, counted: np.ndarray) -> Folds:
    missing = ids != ids if ids.dtype != object else np.array([is_missing(i) for i in ids])
    if missing.any():
        raise ValueError(f"folds has a missing value in row {missing.argmax()}.")
    tests = [np.flatnonzero(counted & (ids == fold)) for fold in np.unique(ids[counted])]
    if len(tests) < 2:
        raise ValueError("folds must have at least two different ids on the rows with weight.")
    return Folds(tests, None)


def _from_pairs(pairs: Iterable[Any], counted: np.ndarray) -> Folds:
    everything = np.arange(len(counted))

    def rows(selection: Any) -> np.ndarray:
        chosen = everything[np.asarray(selection) if len(selection) else []]
        return np.sort(chosen[counted[chosen]])

    kept = [(rows(train), tested) for train, test in pairs if len(tested := rows(test))]
    if not kept or not all(len(train) for train, _ in kept):
        raise ValueError("folds needs a test row with weight, and one to train on in every fold.")
    trains, tests = map(list, zip(*kept, strict=True))

    def covers(*parts: np.ndarray) -> bool:
        return np.array_equal(np.bincount(np.concatenate(parts), minlength=len(counted)), counted)

    is_partition = covers(*tests) and all(covers(*pair) for pair in kept)
    return Folds(tests, None if is_partition else trains)
