"""Reconcile the options of a call on an existing `Fit` with those that the fit records."""

from typing import Any

import numpy as np

from jaxreg.edge.entries import AnyArray
from jaxreg.edge.options import FIT_DEFAULTS, FitOptions, as_loss, with_defaults
from jaxreg.edge.record import ModelRecord
from jaxreg.edge.result import Fit

# A record is rounded to float32 if its fit passes through `jit` without x64 mode.
RELATIVE_TOLERANCE = 1e-6


def restore_options(path: Fit, given: FitOptions) -> FitOptions:
    """`given`, completed with the recorded options that an unpenalised refit of `path` needs."""
    defaults: FitOptions = {**FIT_DEFAULTS, "loss": path.loss}
    del defaults["init"]
    if path.record is not None and np.size(path.lam):
        _require_row_arguments(path.record, given)
        defaults.update(_get_recorded_defaults(path.record, path.n_features, given))
    options = with_defaults(given, defaults)
    if as_loss(options["loss"]) != path.loss:
        raise ValueError(f"loss is {options['loss']!r}, but path was fitted with {path.loss}.")
    return options


def check_options(path: Fit, actual: ModelRecord, given: FitOptions) -> None:
    """Raise if an option in `given`, whose checked value is in `actual`, contradicts `path`."""
    if path.record is None:
        return
    expected_values, actual_values = map(_get_comparable_options, (path.record, actual))
    if not (expected_values["l1_ratio"].all() and actual_values["l1_ratio"].all()):
        expected_values.pop("groups", None)  # ridge does not depend on them, and may drop them
    for name, expected in expected_values.items():
        if name not in given:
            continue
        value = actual_values[name]
        is_same_shape = value.shape[1:] == expected.shape[1:]
        if not (is_same_shape and np.allclose(value, expected, RELATIVE_TOLERANCE, 0)):
            raise ValueError(
                f"{name} differs from the {name} that path was fitted with. Omit it, and the "
                "path's own applies."
            )


def check_row_arguments(path: Fit, actual: ModelRecord, has_nonzero_offset: AnyArray) -> None:
    """Raise if weights or an offset show that a fit to be blended with `path` has another model."""
    if path.record is None:
        return
    differs = {
        "sample_weight": (
            path.record.get_scalars().is_weighted != actual.get_scalars().is_weighted
        ).any(),
        "offset": has_nonzero_offset and not path.record.has_offset,
    }
    if names := " and ".join(name for name in differs if differs[name]):
        raise ValueError(
            f"path was not fitted with this {names}, so gamma > 0 would blend fits of different "
            "models. Fit the path with the same arguments, or use gamma=0."
        )


def _require_row_arguments(record: ModelRecord, given: FitOptions) -> None:
    required = {
        "sample_weight": record.get_scalars().is_weighted.any(),
        "offset": record.has_offset,
    }
    missing = [name for name in required if required[name] and given.get(name) is None]
    if names := " and ".join(missing):
        raise ValueError(
            f"path was fitted with {names}, and a Fit stores no per-row values. Pass {names} for "
            "the rows of X."
        )


def _get_recorded_defaults(record: ModelRecord, column_count: int, given: FitOptions) -> Any:
    scalars = record.get_scalars()
    columns = record.get_column_options() if record.coef_shape[0] == column_count else None
    defaults: dict[str, Any] = {
        "fit_intercept": bool(_get_common_value("fit_intercept", scalars.fit_intercept))
    }
    if columns is None:
        if scalars.is_bounded.any() and not {"lower", "upper"} <= given.keys():
            raise ValueError(
                "path was fitted with bounds, but its record of them was lost when its leaves "
                "were sliced or reordered. Select rows with path[index], or pass both lower and "
                "upper."
            )
        return defaults
    if scalars.is_bounded.any():
        defaults |= {
            name: _get_common_value(name, getattr(columns, name)) for name in ("lower", "upper")
        }
    # With groups, a `penalty_factor` has one value per group, so reading it needs them.
    elif "penalty_factor" in given and len(np.unique(columns.groups[0])) < column_count:
        defaults["groups"] = columns.groups[0].astype(int)
    return defaults


def _get_common_value(name: str, values: np.ndarray) -> Any:
    if (values != values[0]).any():
        raise ValueError(f"The fits in path differ in {name}. Relax each of them separately.")
    return values[0]


def _get_comparable_options(record: ModelRecord) -> dict[str, np.ndarray]:
    """By option name, arrays with one row per stored copy."""
    scalars = record.get_scalars()
    options = {
        name: getattr(scalars, name) for name in ("l1_ratio", "fit_intercept", "standardize")
    }
    columns = record.get_column_options()
    if columns is not None:
        options |= columns._asdict()
        options["groups"] = np.array([_find_first_members(ids) for ids in columns.groups])
    return options


def _find_first_members(group_ids: np.ndarray) -> np.ndarray:
    """Per column, the first column of its group, which does not depend on the groups' labels."""
    _, first, inverse = np.unique(group_ids, return_index=True, return_inverse=True)
    return first[inverse]
