"""One side of a comparison: a model, under some settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..runtime.execution.feeds import ordered_inputs
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.loading.preparation import Parse, prepare
from ..runtime.network import Array, InputError, Model
from ..runtime.options import Options
from ..runtime.profiling.tracing import Tracer
from .engines import Job, run_on
from .points import Point, Survey, survey


class Observed(NamedTuple):
    """Real values, in running order. An output that is a sequence is joined end to end."""

    survey: Survey
    outputs: dict[Point, Array]
    inner: dict[Point, Array]


@dataclass(frozen=True)
class Side:
    """It runs on `engine` if that is set, and nncli only reads the graph."""

    path: Path
    parse: Parse
    options: Options
    signature: str | None = None
    engine: str | None = None

    @cached_property
    def model(self) -> Model:
        """As it is in the file."""
        return prepare(self.parse, replace(self.options, optimize=False, half_precision=False))

    def observe(self, feeds: Mapping[str, Any], *, whole_layers: bool) -> Observed:
        """The outputs come from an ordinary run, so that watching cannot hide a fault."""
        fused = prepare(self.parse, replace(self.options, optimize=True, half_precision=False))
        found = survey(self.model, fused.network, whole_layers=whole_layers)
        del fused
        names = [point.name for point in found.inner]
        inner: dict[str, Any] = {}
        if self.engine:
            values = zip(self.model.input_names, ordered_inputs(self.model, feeds), strict=True)
            job = Job(
                self.path, self.model, dict(values), names, self.signature, self.options.threads
            )
            outputs, inner = run_on(self.engine, job)
        else:
            outputs = LoadedNetwork(self.parse, self.options).run(feeds)
            tracer = Tracer(self.parse, self.options, names)
            tracer.run(feeds, lambda tensor, value: inner.setdefault(tensor.name, value))
        return Observed(
            found,
            {point: _real(point, outputs[point.name]) for point in found.outputs},
            {p: _real(p, inner.pop(p.name)) for p in found.inner if inner.get(p.name) is not None},
        )

    def run_each_from(
        self, feeds: Mapping[str, Any], truths: Mapping[Point, Array]
    ) -> dict[Point, Array]:
        """What each layer gives when the tensors that it reads hold the true values."""
        points = {point.name: point for point in truths}
        results: dict[Point, Array] = {}

        def correct(name: str, value: Any) -> Any:
            point = points[name]
            results[point] = _real(point, value)
            if np.shape(value) != truths[point].shape:
                return value
            if point.encoding:
                return point.encoding.quantization.encode(truths[point], value.dtype)
            with np.errstate(over="ignore"):
                return truths[point].astype(value.dtype)

        tracer = Tracer(self.parse, self.options, points, replacing=True)
        try:
            tracer.run(feeds, lambda tensor, value: correct(tensor.name, value))
        except InputError:  # true values led to sizes that do not fit; later layers go without
            return results
        return results


def _real(point: Point, value: Any) -> Array:
    if value is None or isinstance(value, list):
        return np.concatenate([np.ravel(item) for item in value]) if value else np.empty(0)
    array: Array = np.asarray(value)
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    return point.encoding.quantization.decode(array) if point.encoding else array
