"""A model that is ready to run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from .. import backends
from ..backends import Backend, Call
from ..host.locks import Lock
from ..loading.preparation import Parse, prepare
from ..loading.variables import is_stateful
from ..memory.owners import allow_for_weights
from ..memory.store import WeightStore
from ..network import Array, Error, InputError, LimitError, Model, Symbol, TensorInfo, Value
from ..network.errors import HOW_TO_REPORT, out_of_memory
from ..network.limits import enforcing
from ..options import Options
from .feeds import contradictions, contradicts, ordered_inputs, overrides
from .program import CompiledGraph
from .results import deliver_outputs, ordered_targets
from .state import Stream

# A BoundPlan's `run`. It takes the feeds, `out`, and the variables, which it updates.
_Repeat: TypeAlias = Callable[[object, object, dict[str, Value] | None], dict[str, Value] | None]
# For each input that contradicts the file, and each constant that is fed: its name, and its shape
# with None for the free sizes.
_Relaxation: TypeAlias = tuple[tuple[str, tuple[int | None, ...]], ...]

_KEPT_VARIANTS = 4


# What Python and NumPy raise for a mistake in a program. nncli raises none of them on purpose.
_BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def _compile(
    model: Model, options: Options, chosen: list[Backend], store: WeightStore
) -> CompiledGraph:
    with enforcing(options.limits), np.errstate(all="ignore"):
        allow_for_weights("arena_bytes", model.graph)
        store.adopt(model.graph)
        program = CompiledGraph(model.graph, chosen, store)
    # The cycle collector does not know how large weights are, and would let them pile up.
    weakref.finalize(program, model.graph.forget_producers).atexit = False
    return program


def _freed(declared: TensorInfo, value: Array) -> tuple[int | None, ...]:
    """The value's shape, with None for each size that is not the declared one."""
    shape = declared.shape or ()
    if len(shape) != value.ndim:
        return (None,) * value.ndim
    return tuple(n if size == n else None for size, n in zip(shape, value.shape, strict=True))


def _mark_internal(error: Exception) -> None:
    if not isinstance(error, Error):
        error.add_note(HOW_TO_REPORT)


class CacheEntry(Protocol):
    """Where an optimized model and its packed weights are kept from one process to the next."""

    def read(
        self, options: Options, backends: Sequence[Backend], store: WeightStore
    ) -> Model | None: ...

    def write(
        self, options: Options, backends: Sequence[Backend], store: WeightStore, model: Model
    ) -> None: ...


class LoadedNetwork:
    def __init__(
        self,
        parse: Parse,
        options: Options,
        *last_backends: Backend,
        store: WeightStore | None = None,
        entry: CacheEntry | None = None,
    ) -> None:
        """`store` is that of another loading of the same model."""
        if not options.backends:
            raise InputError(f"name at least one backend of {', '.join(backends.NAMES)}")
        self.options, self.parse, self.store = options, parse, store or WeightStore()
        chosen = [*(backends.create(name, options) for name in options.backends), *last_backends]
        try:
            cached = entry.read(options, chosen, self.store) if entry else None
            self.model = cached or prepare(parse, options, will_run=True)
            self.program = _compile(self.model, options, chosen, self.store)
            if entry and not cached:
                entry.write(options, chosen, self.store, self.model)
        except _BUGS as error:
            _mark_internal(error)
            raise
        self.stateful = is_stateful(self.model.graph)
        self.stream = Stream()
        self._repeat: _Repeat | None = None
        self._variant = lru_cache(_KEPT_VARIANTS)(
            partial(_variant, parse, options, chosen, self.store)
        )
        self._compiling = Lock()  # or many callers would each load the same variant

    def reset(self) -> None:
        self.stream.reset()

    def run(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        stream: Stream | None = None,
        call: Call | None = None,
    ) -> dict[str, Value]:
        """A stream's next run: by default, that of the network's own. A `call` observes it."""
        try:
            if not self.stateful:
                return self._run(feeds, out, None, call)
            stream = stream or self.stream
            with stream.lock.held:
                variables = stream.variables.copy()
                outputs = self._run(feeds, out, variables, call)
                stream.variables = variables
            return outputs
        except MemoryError as error:
            raise out_of_memory(error) from None
        except _BUGS as error:
            if call is None:  # or it may come from the observer's callback
                _mark_internal(error)
            raise

    def _run(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        variables: dict[str, Value] | None,
        call: Call | None,
    ) -> dict[str, Value]:
        repeat = None if call else self._repeat
        if repeat and (outputs := repeat(feeds, out, variables)) is not None:
            return outputs
        call = call or Call({})
        call.variables = {} if variables is None else variables
        with enforcing(self.options.limits):
            return self._check_and_run(feeds, out, call)

    def _check_and_run(
        self, feeds: Mapping[str, Any], out: Mapping[str, Any] | None, call: Call
    ) -> dict[str, Value]:
        inputs = ordered_inputs(self.model, feeds)
        relaxation, fed = self._relaxation(inputs), overrides(self.model, feeds)
        if self.options.strict:
            for contradiction in contradictions(self.model, feeds):
                raise InputError(contradiction)
        inputs += fed.values()
        targets = None if out is None else ordered_targets(self.model, out, inputs)
        variables = call.variables.copy()
        freed = tuple((name, _freed(self.model.overridable[name], x)) for name, x in fed.items())
        try:
            program = self._program_for(relaxation + freed)
            results = program.run(inputs, call, targets)
        except Error as error:
            if not relaxation or isinstance(error, LimitError):
                raise
            raise InputError(f"{contradictions(self.model, feeds)[0]}, and {error}") from None
        if not fed:
            self._bind_plan(program, inputs, variables)
        return deliver_outputs(self.model.output_names, results, inputs, targets)

    def _program_for(self, relaxation: _Relaxation) -> CompiledGraph:
        if not relaxation:
            return self.program
        with self._compiling.held:
            return self._variant(relaxation)

    def _bind_plan(
        self, program: CompiledGraph, inputs: list[Value], variables: dict[str, Value]
    ) -> None:
        """So that the next call skips the checks, if it is like this one, which has succeeded."""
        bind, border = getattr(program.sole_executable, "bind", None), program.border
        if bind is None or border is None or (self.stateful and not variables):
            return
        reads, writes = list(border.reads.values()), [name for _, name in border.writes]
        values = [*inputs, *map(variables.get, reads)]
        names = self.model.input_names, self.model.output_names, reads, writes
        self._repeat = bind(values, *names)

    def _relaxation(self, inputs: list[Value]) -> _Relaxation:
        relaxed = []
        for name, tensor, value in zip(
            self.model.input_names, self.model.graph.inputs, inputs, strict=True
        ):
            if isinstance(value, np.ndarray) and contradicts(value, tensor.info):
                relaxed.append((name, _freed(tensor.info, value)))
        return tuple(relaxed)


def _variant(
    parse: Parse,
    options: Options,
    chosen: list[Backend],
    store: WeightStore,
    relaxation: _Relaxation,
) -> CompiledGraph:
    """The optimizer relied on the declared sizes, so other ones need a network of their own."""
    shapes = {
        name: tuple(Symbol() if n is None else n for n in shape) for name, shape in relaxation
    }
    return _compile(prepare(parse, options, shapes, will_run=True), options, chosen, store)
