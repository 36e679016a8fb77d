"""ONNX Runtime's InferenceSession, as a wrapper around an `nncli.Network`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from .._api import Network, load
from .._interfaces.internals import format_of
from .._interfaces.observers import observed
from ..runtime.execution.workers import submit
from ..runtime.network import Error, InputError
from ..runtime.network.errors import UnreadableError
from . import _errors
from ._binding import IOBinding
from ._declarations import Declarations, ModelMetadata, NodeArg
from ._environment import PROVIDER, ignore
from ._feeds import FeedChecker
from ._options import RunOptions, SessionOptions
from ._values import OrtValue


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **kwargs: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        # Libraries read these two, although they are private.
        is_bytes = isinstance(path_or_bytes, bytes)
        self._model_path = None if is_bytes else os.fspath(path_or_bytes)
        self._model_bytes = path_or_bytes if is_bytes else None
        self._options = options = deepcopy(sess_options) if sess_options else SessionOptions()
        self.set_providers(providers, provider_options)
        if options.optimized_model_filepath:
            warnings.warn("nncli writes no optimized_model_filepath", stacklevel=2)
        if options.enable_profiling:
            warnings.warn("nncli writes no profile; use `nncli exec --profile`", stacklevel=2)
        network = _load(path_or_bytes, max(options.intra_op_num_threads, 0) or None)
        self._declared = Declarations(network, options)
        self._checked, self._run = FeedChecker(self._declared), observed(network)
        self._output_names = [output.name for output in self._declared.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        feeds = self._checked(input_feed)
        if isinstance(output_names, str):
            raise TypeError("output_names must be a list of names, or None")
        for name in output_names or ():
            if name not in self._output_names:
                raise _errors.InvalidArgument.of(f"Invalid output name:{name}")
        if run_options and run_options.terminate:
            raise _errors.Fail.of("Exiting due to terminate flag being set to true.")
        try:
            outputs = self._run(feeds)
        except Error as error:
            kind = _errors.InvalidArgument if isinstance(error, InputError) else _errors.Fail
            raise kind.of(error) from error
        return [outputs[name] for name in output_names or self._output_names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, which then calls `callback(outputs, user_data, error_text)`."""
        future = submit(
            partial(self.run, output_names, self._checked(input_feed), run_options), None
        )

        def report(_: object) -> None:
            error = future.exception()
            callback([] if error else future.result(), user_data, str(error or ""))

        future.add_done_callback(report)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(partial(self.run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._declared.inputs.copy()

    def get_outputs(self) -> list[NodeArg]:
        return self._declared.outputs.copy()

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._declared.overridable.copy()

    def get_modelmeta(self) -> ModelMetadata:
        return deepcopy(self._declared.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Any] | None = None
    ) -> None:
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != PROVIDER:
                warnings.warn(
                    f"Specified provider '{name}' is not in available provider names. "
                    f"Available providers: '{PROVIDER}'",
                    stacklevel=3,
                )

    def end_profiling(self) -> str:
        return ""

    disable_fallback = enable_fallback = ignore


def _load(source: str | os.PathLike[str] | bytes, threads: int | None) -> Network:
    if not isinstance(source, bytes) and not os.path.isfile(source):
        raise _errors.NoSuchFile.of(f"Load model from {source} failed. File doesn't exist")
    try:
        network = load(source, threads=threads, strict=False)
    except UnreadableError as error:
        raise _errors.InvalidProtobuf.of(error) from error
    except Error as error:
        kind = _errors.InvalidArgument if isinstance(error, InputError) else _errors.Fail
        raise kind.of(error) from error
    if format_of(network) != "onnx":
        raise _errors.InvalidProtobuf.of("the model is a TFLite file, not an ONNX one")
    return network
