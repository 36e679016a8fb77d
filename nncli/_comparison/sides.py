"""One side of a comparison: a model under some settings, and the three ways in which it is run.

A plain run gives the outputs. A traced run gives the inner tensors. A corrected run replaces each
inner tensor with the baseline's, which shows the error that each layer makes by itself. All three
are loaded from copies of one parsed model.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..runtime.execution.feeds import ordered_inputs
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.execution.state import Stream
from ..runtime.loading.preparation import ParsedModel, leave_weights_in_file, prepare
from ..runtime.network import Array, InputError, Model
from ..runtime.options import Options
from ..runtime.profiling.tracing import Tracer
from .engines import EngineJob, run_on
from .points import Point, Survey, survey

T = TypeVar("T")


class Observed(NamedTuple):
    """These are one side's real values in running order. A sequence is joined end to end."""

    survey: Survey
    outputs: dict[Point, Array]
    inner: dict[Point, Array]


@dataclass(frozen=True)
class Side:
    """A side is a model and its settings. With an `engine`, nncli only reads its graph."""

    path: Path
    parsed: ParsedModel
    options: Options
    signature: str | None = None
    engine: str | None = None
    # A reused side keeps its networks for further inputs. Any other holds one at a time.
    is_reused: bool = False

    @cached_property
    def _kept(self) -> dict[str, tuple[Hashable, Any]]:
        return {}

    def _loaded(self, role: str, load: Callable[[], T], key: Hashable = None) -> T:
        """Return what was last loaded for this role if it had the same key, or else load it."""
        if role not in self._kept or self._kept[role][0] != key:
            self._kept.pop(role, None)
            self._kept[role] = key, load()
        found: T = (self._kept[role] if self.is_reused else self._kept.pop(role))[1]
        return found

    @cached_property
    def parse(self) -> ParsedModel:
        """Return the source of this side's copies of the model."""
        return self.parsed.under(self.options)

    @property
    def model(self) -> Model:
        """Return the model as it is in the file. The other side may share it, so only read it."""
        return self.parse.model

    def optimized(self) -> Model:
        """Return an optimized copy of the model, to be looked at and not run."""
        model = prepare(self.parse, replace(self.options, optimize=True, half_precision=False))
        leave_weights_in_file(model.graph)
        return model

    def observe(self, feeds: Mapping[str, Any], *, whole_layers: bool) -> Observed:
        """Return the model's outputs and inner tensors.

        The outputs come from a plain run, so that watching cannot hide a fault.
        """
        found = self._loaded("survey", lambda: self._survey(whole_layers))
        names = [point.name for point in found.inner]
        inner: dict[str, Any] = {}
        if self.engine:
            values = zip(self.model.input_names, ordered_inputs(self.model, feeds), strict=True)
            job = EngineJob(
                self.path, self.model, dict(values), names, self.signature, self.options.threads
            )
            outputs, inner = run_on(self.engine, job)
        else:
            load = partial(LoadedNetwork, self.parse, self.options)
            outputs = self._loaded("plain", load).run(feeds, None, Stream())
            tracer = self._loaded("watched", lambda: Tracer(self.parse, self.options, names))
            tracer.run(feeds, lambda tensor, value: inner.setdefault(tensor.name, value))
        return Observed(
            found,
            {point: _real(point, outputs[point.name]) for point in found.outputs},
            {p: _real(p, inner.pop(p.name)) for p in found.inner if inner.get(p.name) is not None},
        )

    def _survey(self, whole_layers: bool) -> Survey:
        return survey(self.model, self.optimized().graph, whole_layers=whole_layers)

    def run_each_from(
        self, feeds: Mapping[str, Any], truths: Mapping[Point, Array]
    ) -> dict[Point, Array]:
        """Return what each layer gives when the tensors that it reads hold the true values."""
        points = {point.name: point for point in truths}
        results: dict[Point, Array] = {}

        def correct(name: str, value: Any) -> Any:
            point = points[name]
            results[point] = _real(point, value)
            if np.shape(value) != truths[point].shape:
                return value
            if point.encoding:
                return point.encoding.quantization.quantize(truths[point], value.dtype)
            with np.errstate(over="ignore"):
                return truths[point].astype(value.dtype)

        load = partial(Tracer, self.parse, self.options, points, replacing=True)
        tracer = self._loaded("corrected", load, tuple(points))
        try:
            tracer.run(feeds, lambda tensor, value: correct(tensor.name, value))
        except InputError:  # True values led to sizes that do not fit. Later layers go without.
            return results
        return results


def _real(point: Point, value: Any) -> Array:
    if value is None or isinstance(value, list):
        return np.concatenate([np.ravel(item) for item in value]) if value else np.empty(0)
    array: Array = np.asarray(value)
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], axis=-1)
    return point.encoding.quantization.dequantize(array) if point.encoding else array
