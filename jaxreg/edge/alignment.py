"""Match labelled inputs to X's rows and columns, and to the outputs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import narwhals as nw
import numpy as np

from jaxreg.edge.entries import AnyArray, Names
from jaxreg.edge.options import Data

#: The labels of K classes or responses.
Outputs = tuple[Any, ...] | None


def get_index(value: Data) -> Any:
    """The index of a pandas series or frame, and otherwise None."""
    if value is None or isinstance(value, np.ndarray):
        return None
    is_pandas = nw.dependencies.is_pandas_like_series, nw.dependencies.is_pandas_like_dataframe
    return value.index if any(test(value) for test in is_pandas) else None


def check_row_labels(x_index: Any, **arguments: Data) -> None:
    """Raise if two pandas indexes, X's or those of `arguments`, are permutations of each other.

    Rows are matched by position. Only then would matching by label be possible and differ from it.
    """
    indexes = {"X": x_index} | {name: get_index(value) for name, value in arguments.items()}
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for (first_name, first), (name, index) in combinations(labelled, 2):
        if (row := _find_permuted_row(first, index)) is not None:
            raise ValueError(
                f"{name}'s index has the labels of {first_name}'s index in another order: row "
                f"{row} is {index[row]} in {name} and {first[row]} in {first_name}. To match rows "
                f"by label, pass {name}.loc[{first_name}.index], which needs unique labels. To "
                f"match them by position, pass {name}.to_numpy()."
            )


def _find_permuted_row(first: Any, second: Any) -> int | None:
    """The first row where the indexes differ, if they hold the same labels equally often."""
    if len(first) != len(second) or first.equals(second):
        return None
    combined = first.to_flat_index().append(second.to_flat_index())
    codes = combined.factorize(use_na_sentinel=False)[0].reshape(2, -1)
    differs = codes[0] != codes[1]
    is_permutation = np.array_equal(np.bincount(codes[0]), np.bincount(codes[1]))
    return int(differs.argmax()) if is_permutation and differs.any() else None


def format_names(labels: Iterable[Any]) -> tuple[str, ...]:
    """Column labels as text. Those with equal text, such as 1 and "1", also get their type."""
    labels = list(labels)
    names = tuple(map(str, labels))
    if len(set(names)) == len(names):
        return names
    counts = Counter(map(str, set(labels)))
    return tuple(
        f"{name} ({type(label).__name__})" if counts[name] > 1 else name
        for name, label in zip(names, labels, strict=True)
    )


def get_index_names(value: Data, expected: Sequence[str] | None) -> Names:
    """The index of a pandas `value` as text, or None if `value` is to be matched by position.

    A default index, 0 to n − 1, counts as labels only if those are the `expected` ones.
    """
    if (index := get_index(value)) is None:
        return None
    names, is_default = format_names(index), list(index) == list(range(len(index)))
    # The labels 1 and 1.0 are equal, though their names differ.
    spellings = {name.removesuffix(".0"): name for name in expected or ()}
    spellings |= {name: name for name in expected or ()}
    names = tuple(spellings.get(n) or spellings.get(n.removesuffix(".0"), n) for n in names)
    return None if is_default and set(names) != set(expected or ()) else names


def find_positions(name: str, present: Sequence[str], expected: Sequence[str]) -> list[int]:
    """The index of each `expected` column among those `present` in the argument `name`."""
    indices = {label: index for index, label in enumerate(present)}
    if missing := [label for label in expected if label not in indices]:
        raise ValueError(f"{name} lacks columns that the model has: {missing[:5]}.")
    return [indices[label] for label in expected]


def align_columns(
    name: str, values: AnyArray, given: Data, expected: Names, axis: int = 0, names: Names = None
) -> AnyArray:
    """`values`, which were read from `given`, with `axis` in the order of the `expected` columns.

    Their own labels are `names`, or else the index of `given`.
    """
    if expected is None:
        return values
    names = names or get_index_names(given, expected)
    if names is None or names == expected:
        return values
    return values.take(np.array(find_positions(name, names, expected)), axis)


def align_outputs(name: str, values: AnyArray, given: Outputs, expected: Outputs) -> AnyArray:
    """Match the last axis by label. Labels that are unrelated, or only count, leave it as it is."""
    if given is None or expected is None or not len(given) == len(expected) == values.shape[-1]:
        return values
    ours, theirs, counting = map(as_text, (expected, given, range(len(given))))
    is_unrelated = set(ours).isdisjoint(theirs) or counting in (ours, theirs)
    if ours == theirs or (is_unrelated and set(ours) != set(theirs)):
        return values
    return values.take(np.array(find_positions(name, theirs, ours)), -1)


def as_text(labels: Iterable[Any]) -> list[str]:
    """The form in which labels are matched, so that 1, 1.0 and "1" are the same."""
    return [str(label).removesuffix(".0") for label in labels]
