"""Provide the engine of `nncli run`, which can watch inner tensors and time a model.

Watching needs a tracer, which is slower than the loaded network. So each of the two is made only if
it is needed, and timing always uses the network.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .._api import load_network, request_for
from .._model_folder import ModelFolder
from .._outputs.checks import FiniteCheck
from .._pipeline import Computed
from .._results import results_of
from ..parsers import Request, parse
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.execution.state import Stream
from ..runtime.network import InputError, ModelError, TensorInfo, Value
from ..runtime.network.limits import Limits
from ..runtime.options import Options

if TYPE_CHECKING:
    from .._generation.encoder_decoder import EncoderDecoder
    from ..runtime.network.file_tensors import FileTensor

# Runs for --max-ms go on for this long, within these bounds.
_TIMING_SECONDS = 0.5
_FEWEST_RUNS, _MOST_RUNS = 5, 100


@dataclass(frozen=True)
class Watching:
    dumps: Sequence[str] = ()
    stop_at: str | None = None
    check_finite: bool = False

    @property
    def is_on(self) -> bool:
        return bool(self.dumps) or self.stop_at is not None or self.check_finite


class WatchingEngine:
    """With an `encoder_decoder`, which is loaded already, the source is that of its encoder."""

    def __init__(
        self,
        source: Request,
        options: Options,
        cache: str | None,
        watching: Watching,
        encoder_decoder: EncoderDecoder | None = None,
    ) -> None:
        self.encoder_decoder = encoder_decoder
        self._source, self._options, self._cache = source, options, cache
        self.watching, self._tracer = watching, None
        if watching.is_on:
            from ..runtime.profiling.tracing import Tracer

            patterns = [*watching.dumps, *["*"] * watching.check_finite]
            self._tracer = Tracer(partial(parse, source), options, patterns, watching.stop_at)
        self.model = (self._tracer or self._network).model
        # An inner tensor need not have a row for each text.
        self.takes_batches = self._tracer is None

    @cached_property
    def _network(self) -> LoadedNetwork:
        if self.encoder_decoder:
            return self.encoder_decoder.encoder
        return load_network(self._source, self._options, self._cache)

    def loader(self, threads: int, is_local: bool) -> Callable[[], WatchingEngine]:
        """Return a function that loads this engine in another process.

        Unless that is on this machine, the function's pickle holds the model's files.
        """
        source, options = self._source, replace(self._options, threads=threads)
        if self.encoder_decoder:
            return partial(_restored, self.encoder_decoder.saved(), options)
        files, cache = (None, self._cache) if is_local else (source.files.contents(), "")
        request = partial(Request, source.path, source.signature, source.operators.used, files)
        identity = self.identity() if is_local else None
        return partial(_load_again, request, options, cache, self.watching, identity)

    def identity(self) -> tuple[object, ...]:
        """Return what decides this engine's results, which is the same in any process."""
        source, options = self._source, self._options
        requests = self.encoder_decoder.requests if self.encoder_decoder else [source]
        digests = sorted(x.digest() for one in requests if one for x in one.files.opened.values())
        options = replace(options, threads=1, limits=Limits())
        return digests, source.signature, options, self.watching

    def unload(self) -> None:
        """Free the network's memory, for saving and showing the results."""
        vars(self).pop("_network", None)

    def run(self, feeds: Mapping[str, Any], stream: Stream) -> Computed:
        if self._tracer is None:
            return Computed(self._network.run(feeds, None, stream))
        finite = FiniteCheck(feeds) if self.watching.check_finite else None
        kept: dict[str, tuple[TensorInfo, list[Any]]] = {}

        def watch(tensor: FileTensor, value: Value) -> None:
            if finite:
                finite.see(tensor.name, value, tensor.source)
            if any(tensor.name == x or fnmatchcase(tensor.name, x) for x in self.watching.dumps):
                kept.setdefault(tensor.name, (tensor.info, []))[1].append(value)

        try:
            values = self._tracer.run(feeds, watch, stream)
        except InputError as error:
            raise finite.explain(error) if finite else error from None
        # A tensor in a loop is a sequence of its iterations.
        dumped = results_of((name, x if x[1:] else x[0], info) for name, (info, x) in kept.items())
        return Computed(values, dumped, [finite.verdict(values)] if finite else [])

    def time(self, feeds: Mapping[str, Any]) -> list[float]:
        """Return the seconds of some warm runs. They are not watched, which would slow them."""
        run = partial(self._network.run, feeds)
        run()  # The first run plans.
        seconds: list[float] = []
        while len(seconds) < _FEWEST_RUNS or (
            sum(seconds) < _TIMING_SECONDS and len(seconds) < _MOST_RUNS
        ):
            start = perf_counter()
            run()
            seconds.append(perf_counter() - start)
        return seconds


def engine_for(
    folder: ModelFolder,
    signature: str | None,
    options: Options,
    cache: str | None,
    watching: Watching,
) -> WatchingEngine:
    """Load a folder's model. Of an encoder-decoder that is to be watched, load only the encoder."""
    if watching.is_on or not folder.is_encoder_decoder:
        path = folder.first_model
        return WatchingEngine(request_for(path, signature), options, cache, watching)
    from .._generation.encoder_decoder import EncoderDecoder

    return _engine_of(EncoderDecoder(folder, options, cache), options)


def _restored(saved: Mapping[str, Any], options: Options) -> WatchingEngine:
    from .._generation.encoder_decoder import EncoderDecoder

    return _engine_of(EncoderDecoder.restored(saved, options), options)


def _engine_of(model: EncoderDecoder, options: Options) -> WatchingEngine:
    assert model.requests.encoder
    return WatchingEngine(model.requests.encoder, options, None, Watching(), model)


def _load_again(
    request: Callable[[], Request],
    options: Options,
    cache: str | None,
    watching: Watching,
    identity: object,
) -> WatchingEngine:
    engine = WatchingEngine(source := request(), options, cache, watching)
    if identity and engine.identity() != identity:
        raise ModelError(f"'{source.path}' has changed since this command loaded it")
    return engine
