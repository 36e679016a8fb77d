"""A model that is ready to run: the object behind `nncli.Network`.

It loads the model, checks each call's inputs, and picks the compiled graph that suits them. For a
small model those checks would cost more than the run, so a call that is shaped like the last one
goes straight to a bound plan, which repeats them in C.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from .. import backends
from ..backends import Backend, Call
from ..host.locks import Lock
from ..loading.preparation import Parse, Transform, prepare
from ..loading.variables import is_stateful
from ..memory.owners import allow_for_weights
from ..memory.store import WeightStore
from ..network import Array, Error, InputError, LimitError, Model, Symbol, TensorInfo, Value
from ..network.errors import HOW_TO_REPORT, out_of_memory
from ..network.limits import enforcing
from ..options import Options
from .compiled_graph import CompiledGraph
from .feeds import contradictions, contradicts, ordered_inputs, overrides
from .results import deliver_outputs, ordered_targets
from .state import Stream

# This is a BoundPlan's `run`. It takes the feeds, `out`, and the variables, which it updates.
_Repeat: TypeAlias = Callable[[object, object, dict[str, Value] | None], dict[str, Value] | None]
# A relaxation lists each input that contradicts the file, and each constant that is fed, by its
# name and its shape, with None for the free sizes.
_Relaxation: TypeAlias = tuple[tuple[str, tuple[int | None, ...]], ...]

_KEPT_VARIANTS = 4


# Python and NumPy raise these for a mistake in a program. nncli raises none of them on purpose.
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


def _relaxed_shape(declared: TensorInfo, value: Array) -> tuple[int | None, ...]:
    """Return the value's shape, with None for each size that is not the declared one."""
    shape = declared.shape or ()
    if len(shape) != value.ndim:
        return (None,) * value.ndim
    return tuple(n if size == n else None for size, n in zip(shape, value.shape, strict=True))


def _mark_internal(error: Exception) -> None:
    if not isinstance(error, Error):
        error.add_note(HOW_TO_REPORT)


class CacheEntry(Protocol):
    """A cache entry keeps an optimized model and its packed weights for later processes."""

    def read(
        self, options: Options, backends: Sequence[Backend], store: WeightStore
    ) -> Model | None: ...

    def write(
        self, options: Options, backends: Sequence[Backend], store: WeightStore, model: Model
    ) -> None: ...


class LoadedNetwork:
    """A loaded network holds a compiled graph, its weights, its variants and a default stream.

    `last_backends` get the nodes that the options' backends refuse. `store` is that of another
    loading of the same model, whose weights are then shared. `transforms` change the parsed model
    before it is optimized, for every variant too.
    """

    def __init__(
        self,
        parse: Parse,
        options: Options,
        *last_backends: Backend,
        store: WeightStore | None = None,
        entry: CacheEntry | None = None,
        transforms: Sequence[Transform] = (),
    ) -> None:
        if not options.backends:
            raise InputError(f"name at least one backend of {', '.join(backends.NAMES)}")
        self.options, self.parse, self.store = options, parse, store or WeightStore()
        chosen = [*(backends.create(name, options) for name in options.backends), *last_backends]
        prepared = partial(prepare, parse, options, will_run=True, transforms=transforms)
        try:
            cached = entry.read(options, chosen, self.store) if entry else None
            self.model = cached or prepared()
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
            partial(_variant, prepared, options, chosen, self.store)
        )
        self._compiling = Lock()  # Without it, many callers would each load the same variant.

    def reset(self) -> None:
        self.stream.reset()

    def run(
        self,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        stream: Stream | None = None,
        call: Call | None = None,
    ) -> dict[str, Value]:
        """Make the next run of a stream, by default the network's own. A `call` observes it."""
        try:
            if not self.stateful:
                return self._run(feeds, out, None, call)
            stream = stream or self.stream
            with stream.lock.mutex:
                variables = stream.variables.copy()
                outputs = self._run(feeds, out, variables, call)
                stream.variables = variables
            return outputs
        except MemoryError as error:
            raise out_of_memory(error) from None
        except _BUGS as error:
            if call is None:  # Otherwise it may come from the observer's callback.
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
        if self.options.strict and (relaxation or fed):
            for contradiction in contradictions(self.model, feeds):
                raise InputError(contradiction)
        inputs += fed.values()
        targets = None if out is None else ordered_targets(self.model, out, inputs)
        variables = call.variables.copy()
        fed_shapes = tuple(
            (name, _relaxed_shape(self.model.overridable[name], x)) for name, x in fed.items()
        )
        try:
            program = self._program_for(relaxation + fed_shapes)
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
        with self._compiling.mutex:
            return self._variant(relaxation)

    def _bind_plan(
        self, program: CompiledGraph, inputs: list[Value], variables: dict[str, Value]
    ) -> None:
        """Let the next call skip the checks if it is like this one, which has succeeded."""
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
                relaxed.append((name, _relaxed_shape(tensor.info, value)))
        return tuple(relaxed)


def _variant(
    prepared: Callable[..., Model],
    options: Options,
    chosen: list[Backend],
    store: WeightStore,
    relaxation: _Relaxation,
) -> CompiledGraph:
    """Load the model again with some sizes left free.

    This takes a new parse and not a copy, because the parser, like the optimizer, has relied on the
    declared sizes and folded them into constants.
    """
    shapes = {
        name: tuple(Symbol() if n is None else n for n in shape) for name, shape in relaxation
    }
    return _compile(prepared(shapes), options, chosen, store)
