"""The public functions and classes for loading and running a network.

They are a thin layer over the runtime's `LoadedNetwork`. They check the keywords, convert them to
`Options`, and keep internal objects from callers. A pickle holds only the model's files and those
keywords, so the runtime can change without breaking stored networks.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ._cache import CacheFolder, entry_for
from ._model_folder import ModelFolder
from .parsers import Request, parse
from .runtime.execution.loaded_network import LoadedNetwork
from .runtime.execution.results import with_maps
from .runtime.execution.state import Stream
from .runtime.host.locks import Lock
from .runtime.host.processors import usable_processors
from .runtime.loading.preparation import Parse, ParsedModel
from .runtime.network import Array, DType, InputError, ModelError, Tensor, TensorInfo
from .runtime.network.limits import enforcing, limits_from
from .runtime.options import PRECISIONS, Options, Rounding

if TYPE_CHECKING:
    from concurrent.futures import Future

    from .runtime.network.file_tensors import FileTensor
    from .runtime.profiling.tracing import Tracer

# A model that is given as bytes has this name.
IN_MEMORY = "<bytes>"
_KEPT_TRACERS = 2
_MOST_THREADS = 1024
_PICKLE_VERSION = 1
_OPERATORS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True, eq=False)
class Port:
    """A port describes an input, an output or an inner tensor of a network.

    A free size in `shape` is a string: its name in the file, or "?". The shape is None when
    even the rank is unknown. A quantized tensor's real values are (stored - zero_point) * scale.
    An input's or output's `index` is its tensor's in a TFLite file, or else its position.
    """

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None
    scale: Array | None = None
    zero_point: Array | None = None
    index: int | None = None


def _ports(
    names: Sequence[str], tensors: Sequence[Tensor], indices: Sequence[int] | None
) -> list[Port]:
    return list(map(_port, names, (t.info for t in tensors), indices or range(len(names))))


def _port(name: str, info: TensorInfo, index: int | None = None) -> Port:
    dtype, shape, quantization, _ = info
    sizes = None if shape is None else tuple(n if isinstance(n, int) else n.label for n in shape)
    if quantization is None:
        return Port(name, dtype, sizes, index=index)
    scale, zero_point = quantization.scale.copy(), quantization.zero_point.copy()
    return Port(name, dtype, sizes, scale, zero_point, index)


class State:
    """A state is what a stateful model remembers of one stream. `Network.new_state` makes one."""

    def __init__(self, owner: LoadedNetwork) -> None:
        self._owner, self._stream = owner, Stream()

    def reset(self) -> None:
        """Return to the state that the model was loaded in."""
        self._stream.reset()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a State cannot be pickled or copied; make one with Network.new_state")


class Network:
    """A network is a loaded model, as `nncli.load` gives it. Many threads may use it at once."""

    __module__ = "nncli"  # Pickles must name it by its public name.

    # These are what `load` was asked for.
    _request: Request
    _options: dict[str, Any]

    def __init__(self, loaded: LoadedNetwork) -> None:
        self._loaded = loaded
        # Loading keeps no parsed graph, to save memory. The first trace parses for all later ones.
        parsed = lru_cache(1)(partial(ParsedModel, loaded.parse, loaded.options))
        self._tracer = lru_cache(_KEPT_TRACERS)(partial(_tracer, loaded, parsed))
        self._loading_tracer = Lock()

    @property
    def inputs(self) -> list[Port]:
        model = self._loaded.model
        return _ports(model.input_names, model.graph.inputs, model.indices)

    @property
    def outputs(self) -> list[Port]:
        model = self._loaded.model
        indices = model.indices and model.indices[len(model.input_names) :]
        return _ports(model.output_names, model.graph.outputs, indices)

    @property
    def metadata(self) -> dict[str, str]:
        """Return what the file says about the model, as `nncli inspect` shows it."""
        return self._loaded.model.metadata.copy()

    @property
    def signatures(self) -> list[str]:
        """Return the names of a TFLite model's entry points."""
        return self._loaded.model.signatures.copy()

    def run(
        self,
        feeds: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        state: State | None = None,
    ) -> dict[str, Any]:
        """Run the model, and return its outputs by name, in its order and dtypes.

        The caller owns the arrays. Those that `out` names are written into its arrays. A stateful
        model goes on from `state`, or else from the network's own.
        """
        loaded = self._loaded
        outputs = loaded.run(feeds, out, None if state is None else self._stream_of(state))
        return with_maps(loaded.model, outputs, out or ()) if loaded.model.map_keys else outputs

    def run_async(
        self,
        feeds: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        state: State | None = None,
    ) -> Future[dict[str, Any]]:
        """Call `run` on another thread. Leave the arrays alone until the future is done.

        Runs that share a state take place in the order of these calls.
        """
        from .runtime.execution.workers import submit  # A plain run starts without it.

        stream = self._stream_of(state)
        task = partial(self.run, _snapshot(feeds), out=_snapshot(out), state=state)
        return submit(task, stream if self._loaded.stateful else None)

    def new_state(self) -> State:
        """Return the state that the model was loaded in, for one more stream."""
        return State(self._loaded)

    def _stream_of(self, state: State | None) -> Stream:
        if state is None:
            return self._loaded.stream
        if not isinstance(state, State) or state._owner is not self._loaded:
            raise InputError("the state must come from this network's new_state()")
        return state._stream

    def trace(
        self,
        feeds: Mapping[str, Any],
        callback: Callable[[Port, Any], object] | None = None,
        *,
        tensors: str | Sequence[str] = "*",
        stop_at: str | None = None,
    ) -> dict[str, Any]:
        """Run the model, and call `callback(port, array)` for each tensor as it is computed.

        `tensors` are names in the file, which may have wildcards. The arrays have the file's
        layout. With `stop_at`, the run ends at that tensor, and returns it as the only output.
        """
        patterns = (tensors,) if isinstance(tensors, str) else tuple(tensors)
        with self._loading_tracer.mutex:
            tracer = self._tracer(patterns if callback else (), stop_at)

        def show(tensor: FileTensor, value: Any) -> object:
            return callback and callback(_port(tensor.name, tensor.info), value)

        return with_maps(self._loaded.model, tracer.run(feeds, show, self._loaded.stream))

    def reset(self) -> None:
        """Return the network's own state to the one that the model was loaded in."""
        self._loaded.reset()

    def __getstate__(self) -> dict[str, Any]:
        """Return what a pickle holds.

        Users store it. So keep it to plain values, and keep reading each earlier version.
        """
        request = self._request
        return {
            "version": _PICKLE_VERSION,
            "model": request.path.name,
            "files": request.files.contents(),
            "signature": request.signature,
            "operators": request.operators.used.copy(),
            "options": self._options,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved["version"] > _PICKLE_VERSION:
            raise ModelError("this network was pickled by a newer nncli; upgrade to read it")
        path = Path(saved["model"])
        request = Request(path, saved["signature"], saved["operators"], saved["files"])
        # The earliest pickles lack some options, and `options_for` has the defaults of that time.
        self._load(request, saved["options"])

    def _load(self, request: Request, options: dict[str, Any], cache: CacheFolder = None) -> None:
        Network.__init__(self, load_network(request, options_for(**options), cache))
        self._request, self._options = request, options


def _snapshot(arrays: Any) -> Any:
    """Copy a dict of arrays, since the caller may put others in it for the next call."""
    return dict(arrays) if isinstance(arrays, Mapping) else arrays


def _tracer(
    loaded: LoadedNetwork,
    parsed: Callable[[], ParsedModel],
    patterns: Sequence[str],
    stop_at: str | None,
) -> Tracer:
    from .runtime.profiling.tracing import Tracer  # A plain run starts without it.

    return Tracer(parsed(), loaded.options, patterns, stop_at, store=loaded.store)


def load(
    path: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    threads: int | None = None,
    backends: Sequence[str] | None = None,
    signature: str | None = None,
    rounding: str = "float",
    device: int | str | None = None,
    limits: Mapping[str, int] | None = None,
    precision: str = "float32",
    strict: bool = True,
    cache: str | os.PathLike[str] | None = None,
    seed: int | None = None,
) -> Network:
    """Read a TFLite or ONNX file, from its path or its bytes, and prepare it to run.

    The file may be packed. "bundle.task/detector.tflite" names one of a container's several models.
    `threads` defaults to NNCLI_THREADS, or to the processors that this process may use. Each layer
    goes to the first of `backends` that supports it; the default is cpu, then reference.
    `signature` picks one of a TFLite model's entry points. `rounding` is "float" or "tflite-micro".
    `device` picks the opencl backend's device, by its index in `nncli backends` or by part of its
    name. `limits` changes how much the model may ask for, as in {"tensor_bytes": 2**33}. With
    `precision` "exact", nothing that is done for speed moves a rounding. With "bfloat16",
    convolutions and matmuls round their inputs and weights to that, if the processor has it. A run
    refuses an input whose shape contradicts the declared one, unless `strict` is false. `cache` is
    a folder that keeps loaded networks, so that the next load is quick. It defaults to NNCLI_CACHE;
    "" turns it off. With a `seed`, random operators give the same series of runs after each load.
    """
    if backends is not None and not isinstance(backends, str):
        backends = list(backends)
    options: dict[str, Any] = {
        "threads": threads,
        "backends": backends,
        "rounding": rounding,
        "device": device,
        "limits": _snapshot(limits),
        "precision": precision,
        "strict": strict,
        "seed": seed,
    }
    if isinstance(path, bytes | bytearray | memoryview):
        request = Request(Path(IN_MEMORY), signature, _OPERATORS, {IN_MEMORY: bytes(path)})
    else:
        request = request_for(path, signature)
    network = Network.__new__(Network)
    network._load(request, options, cache)
    return network


def register_operator(name: str, function: Callable[..., Any]) -> None:
    """Supply an operator that nncli lacks, for the models that are loaded from now on.

    `name` is a TFLite custom code, or an ONNX operator type with an optional "domain::" before
    it. `function(*inputs, **attributes)` gets NumPy arrays, and returns one or a tuple.
    """
    _OPERATORS[name] = function


def request_for(path: str | os.PathLike[str], signature: str | None = None) -> Request:
    return Request(ModelFolder(path).model, signature, _OPERATORS)


def parser_for(path: str | os.PathLike[str], signature: str | None = None) -> Parse:
    return partial(parse, request_for(path, signature))


def load_network(request: Request, options: Options, cache: CacheFolder) -> LoadedNetwork:
    with enforcing(options.limits):  # Checking a cache entry may unpack the model.
        return LoadedNetwork(partial(parse, request), options, entry=entry_for(request, cache))


def options_for(
    threads: int | None = None,
    backends: Sequence[str] | None = None,
    rounding: str = "float",
    device: int | str | None = None,
    limits: Mapping[str, int] | None = None,
    precision: str = "float32",
    strict: bool = False,
    seed: int | None = None,
) -> Options:
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    if threads is not None and threads > _MOST_THREADS:
        raise InputError(f"threads must be at most {_MOST_THREADS}, not {threads}")
    roundings = [member.value for member in Rounding]
    if rounding not in roundings:
        raise InputError(f"there is no rounding '{rounding}'; choose from {', '.join(roundings)}")
    if precision not in PRECISIONS:
        raise InputError(
            f"there is no precision '{precision}'; choose from {', '.join(PRECISIONS)}"
        )
    if seed is not None and not isinstance(seed, Integral):
        raise InputError(f"the seed must be a whole number, not {seed!r}")
    if isinstance(backends, str):
        backends = backends.split(",")
    names = Options.backends if backends is None else tuple(dict.fromkeys(backends))
    if device is not None and set(names) <= set(Options.backends):
        raise InputError(f"the device '{device}' needs a backend that has devices, such as opencl")
    threads = threads or _default_threads()
    allowed = limits_from({} if limits is None else limits)
    exact = precision == "exact"
    return Options(
        threads,
        names,
        Rounding(rounding),
        exact=exact,
        bfloat16=precision == "bfloat16",
        int16=precision == "int16",
        strict=strict,
        device=device,
        seed=None if seed is None else int(seed),
        limits=allowed,
    )


def _default_threads() -> int:
    text = os.environ.get("NNCLI_THREADS", "").strip()
    if not text:
        return min(usable_processors(), _MOST_THREADS)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _MOST_THREADS):
        raise InputError(f"NNCLI_THREADS must be a number from 1 to {_MOST_THREADS}, not '{text}'")
    return int(text)
