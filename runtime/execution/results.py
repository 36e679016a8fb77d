"""Hands a run's results over, in new arrays or in those that the caller gave as `out`.

A backend's result may be a view of an input, a constant or state. The caller must be free to write
to what it gets, so such a result is copied, and any other is handed over as it is.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from ..network import Array, InputError, Model, Value
from ..network.shapes import show


def ordered_targets(
    model: Model, out: Mapping[str, Any], inputs: Sequence[Value]
) -> list[Array | None]:
    """Return the caller's array for each output, or None. Shapes are checked after the run."""
    if not isinstance(out, Mapping):
        raise InputError("out must be a dict from an output's name to an array")
    infos = {n: t.info for n, t in zip(model.output_names, model.graph.outputs, strict=True)}
    in_use = [
        (f"the input '{name}'", array)
        for name, value in zip(model.input_names, inputs, strict=True)
        for array in (value if isinstance(value, list) else [value])
        if array is not None
    ]
    for name, array in out.items():
        label = f"out['{name}']"
        if name not in infos:
            known = ", ".join(f"'{known}'" for known in infos)
            raise InputError(f"the model has no output '{name}'; it gives {known}")
        if not isinstance(array, np.ndarray):
            raise InputError(f"{label} must be a NumPy array, not {type(array).__name__}")
        if array.dtype != infos[name].dtype:
            raise InputError(f"{label} must be {infos[name].dtype}, not {array.dtype}")
        if not array.flags.writeable:
            raise InputError(f"{label} is read-only")
        for other, used in in_use:
            if np.shares_memory(array, used):
                raise InputError(f"{label} shares memory with {other}")
        in_use.append((label, array))
    return [out.get(name) for name in model.output_names]


def deliver_outputs(
    names: Sequence[str],
    results: Sequence[Value],
    inputs: Sequence[Value],
    targets: Sequence[Array | None] | None,
) -> dict[str, Value]:
    targets = targets or [None] * len(names)
    taken = {*map(id, inputs), *map(id, targets)}
    return {
        name: _owned(value, taken) if target is None else _filled(name, target, value)
        for name, value, target in zip(names, results, targets, strict=True)
    }


def with_maps(model: Model, outputs: dict[str, Any], out: Container[str] = ()) -> dict[str, Any]:
    """Convert each row of an output that is a map to a dict, unless `out` has taken it."""
    for name, keys in model.map_keys.items():
        if name in outputs and name not in out:
            outputs[name] = [dict(zip(keys, row, strict=True)) for row in outputs[name].tolist()]
    return outputs


def _filled(name: str, target: Array, value: Any) -> Array:
    if value is None or isinstance(value, list):
        raise InputError(f"out['{name}'] cannot take that output, which is empty or a sequence")
    if value.shape != target.shape:
        raise InputError(f"out['{name}'] must be {show(value.shape)}, not {show(target.shape)}")
    if value is not target:
        np.copyto(target, value)
    return target


def _owned(value: Any, taken: set[int]) -> Any:
    """Return the value in memory that nobody else holds."""
    if isinstance(value, list):
        return [np.array(item, order="C") for item in value]
    if value is None:
        return None
    flags = value.flags
    if id(value) in taken or not (flags.owndata and flags.writeable and flags.c_contiguous):
        return np.array(value, order="C")
    taken.add(id(value))
    return value
