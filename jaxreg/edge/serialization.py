"""Lets `jax.export` store functions that take or return `Fit` and `Params`.

The names, the order of the members and the JSON below are a stored format: add, never change.
"""

import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxreg.core.losses import LOSSES
from jaxreg.core.model import Params
from jaxreg.edge.record import ModelRecord
from jaxreg.edge.result import Fit

# The members of `Fit` from `coef` to `deviance_explained`.
ARRAY_COUNT = 8


def _write(labels: Any) -> bytes:
    loss, feature_names, classes = labels
    names = {known: name for name, known in LOSSES.items()}
    if loss not in names:
        raise TypeError("A Fit with a custom loss cannot be stored. Return its arrays instead.")
    fields = {"loss": names[loss], "feature_names": feature_names, "classes": classes}
    return json.dumps(fields, default=_encode_label).encode()


def _read(stored: bytes) -> Any:
    fields = json.loads(stored, object_hook=_decode_label)
    names, classes = (fields[key] and tuple(fields[key]) for key in ("feature_names", "classes"))
    return LOSSES[fields["loss"]], names, classes


def _encode_label(label: Any) -> dict[str, Any]:
    if not isinstance(label, np.datetime64 | np.timedelta64):
        raise TypeError(
            f"A Fit with the class {label!r} cannot be stored. Use text, numbers or datetime64 "
            "as labels, or return its arrays instead."
        )
    return {"dtype": label.dtype.name, "ticks": int(label.astype(np.int64))}


def _decode_label(fields: dict[str, Any]) -> Any:
    return np.int64(fields["ticks"]).astype(fields["dtype"]) if "ticks" in fields else fields


def _build_fit(aux_data: Any, children: Sequence[Any]) -> Fit:
    """Format version 1 has no `record`, which is the last child."""
    arguments = *children[:ARRAY_COUNT], *aux_data, *children[ARRAY_COUNT:]
    return Fit(*arguments)


def _read_record(stored: bytes) -> Any:
    coef_shape, has_offset = json.loads(stored)
    return tuple(coef_shape), has_offset


def register() -> None:
    jax.export.register_namedtuple_serialization(Params, serialized_name="jaxreg.Params")
    jax.export.register_pytree_node_serialization(
        Fit,
        serialized_name="jaxreg.Fit",
        serialize_auxdata=_write,
        deserialize_auxdata=_read,
        from_children=_build_fit,
    )
    jax.export.register_pytree_node_serialization(
        ModelRecord,
        serialized_name="jaxreg.ModelRecord",
        serialize_auxdata=lambda fields: json.dumps(fields).encode(),
        deserialize_auxdata=_read_record,
    )
