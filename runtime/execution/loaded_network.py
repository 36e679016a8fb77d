"""A model that is ready to run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from .. import backends
from ..backends import Backend, Call
from ..host.locks import Lock
from ..loading.preparation import Parse, prepare
from ..memory.mapped import allow_for_weights
from ..network import Error, InputError, LimitError, Model, Symbol, Value
from ..network.errors import out_of_memory
from ..network.limits import enforcing
from ..network.shapes import differ, show
from ..options import Options
from .feeds import ordered_inputs
from .program import Program
from .results import deliver_outputs, ordered_targets
from .state import Stream, is_stateful

# It takes the feeds, `out`, and the variables, which it updates.
Shortcut: TypeAlias = Callable[[object, object, dict[str, Value] | None], dict[str, Value] | None]
# For each input that contradicts the file: its name, and its shape with None for the free sizes.
_Relaxation: TypeAlias = tuple[tuple[str, tuple[int | None, ...]], ...]

_KEPT_VARIANTS = 4


def _compile(model: Model, options: Options, chosen: list[Backend]) -> Program:
    with enforcing(options.limits), np.errstate(all="ignore"):
        allow_for_weights("arena_bytes", model.network)
        program = Program(model.network, chosen)
    # The cycle collector does not know how large weights are, and would let them pile up.
    weakref.finalize(program, model.network.forget_producers).atexit = False
    return program


class LoadedNetwork:
    def __init__(self, parse: Parse, options: Options, *last_backends: Backend) -> None:
        if not options.backends:
            raise InputError(f"name at least one backend of {', '.join(backends.NAMES)}")
        self.options = options
        self.parse = parse
        self._backends = [backends.create(name, options) for name in options.backends]
        self._backends += last_backends
        self.model = prepare(parse, options)
        self.program = _compile(self.model, options, self._backends)
        self.stateful = is_stateful(self.model.network)
        self.stream = Stream()
        # A quick way through `run` for inputs like the last ones. It gives None for any others.
        self.shortcut: Shortcut = _no_shortcut
        self._variant = lru_cache(_KEPT_VARIANTS)(partial(_variant, parse, options, self._backends))
        self._compiling = Lock()  # or many callers would each load the same variant

    def reset(self) -> None:
        self.stream.reset()

    def advance(
        self, stream: Stream, feeds: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> dict[str, Value]:
        """A stream's next run, by the quickest way."""
        try:
            if not self.stateful:
                return self.shortcut(feeds, out, None) or self.run(feeds, Call({}), out)
            with stream.lock.held:
                variables = stream.variables.copy()
                outputs = self.shortcut(feeds, out, variables)
                if outputs is None:
                    outputs = self.run(feeds, Call(variables), out)
                stream.variables = variables
        except MemoryError as error:
            raise out_of_memory(error) from None
        return outputs

    def run(
        self,
        feeds: Mapping[str, Any],
        call: Call | None = None,
        out: Mapping[str, Any] | None = None,
    ) -> dict[str, Value]:
        """Without a `call`, the next run of the network's own stream."""
        if call is None:
            return self.advance(self.stream, feeds, out)
        with enforcing(self.options.limits):
            return self._run(feeds, call, out)

    def _run(
        self, feeds: Mapping[str, Any], call: Call, out: Mapping[str, Any] | None
    ) -> dict[str, Value]:
        inputs = ordered_inputs(self.model, feeds)
        targets = None if out is None else ordered_targets(self.model, out, inputs)
        variables = call.variables.copy()
        relaxation = self._relaxation(inputs)
        try:
            program = self._program_for(relaxation)
            results = program.run(inputs, call, targets)
        except Error as error:
            if not relaxation or isinstance(error, LimitError):
                raise
            raise InputError(
                f"{self._contradiction(relaxation[0][0], inputs)}, and {error}"
            ) from None
        self._renew_shortcut(program, inputs, variables)
        return deliver_outputs(self.model.output_names, results, inputs, targets)

    def _program_for(self, relaxation: _Relaxation) -> Program:
        if not relaxation:
            return self.program
        with self._compiling.held:
            return self._variant(relaxation)

    def _renew_shortcut(
        self, program: Program, inputs: list[Value], variables: dict[str, Value]
    ) -> None:
        """From a run that has succeeded, and the variables that it began with."""
        offer, border = getattr(program.sole_executable, "shortcut", None), program.border
        if offer is None or border is None or (self.stateful and not variables):
            return
        reads, writes = list(border.reads.values()), [name for _, name in border.writes]
        values = [*inputs, *map(variables.get, reads)]
        names = self.model.input_names, self.model.output_names, reads, writes
        self.shortcut = offer(values, *names) or _no_shortcut

    def _relaxation(self, inputs: list[Value]) -> _Relaxation:
        relaxed = []
        for name, tensor, value in zip(
            self.model.input_names, self.model.network.inputs, inputs, strict=True
        ):
            declared = tensor.info.shape
            if declared is None or not isinstance(value, np.ndarray) or declared == value.shape:
                continue
            if len(declared) != value.ndim:
                relaxed.append((name, (None,) * value.ndim))
            elif any(map(differ, declared, value.shape)):
                pairs = zip(declared, value.shape, strict=True)
                relaxed.append(
                    (name, tuple(given if size == given else None for size, given in pairs))
                )
        return tuple(relaxed)

    def _contradiction(self, name: str, inputs: list[Value]) -> str:
        index = self.model.input_names.index(name)
        given, declared = np.shape(inputs[index]), self.model.network.inputs[index].info.shape  # type: ignore[arg-type]
        return f"the input '{name}' is {show(given)} where the model declares {show(declared)}"


def _variant(
    parse: Parse, options: Options, chosen: list[Backend], relaxation: _Relaxation
) -> Program:
    """The optimizer relied on the declared sizes, so other ones need a network of their own."""
    shapes = {
        name: tuple(Symbol() if n is None else n for n in shape) for name, shape in relaxation
    }
    return _compile(prepare(parse, options, shapes), options, chosen)


def _no_shortcut(feeds: object, out: object, variables: object) -> None:
    return None
