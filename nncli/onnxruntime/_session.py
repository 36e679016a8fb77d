"""ONNX Runtime's InferenceSession, as a wrapper around an `nncli.Network`."""

import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from .._interfaces.internals import files_of
from .._interfaces.observers import observed
from .._interfaces.shadowing import dependencies_visible
from ..runtime.execution.workers import submit
from ..runtime.network import Error
from . import _errors
from ._binding import IOBinding
from ._declarations import Declarations, ModelMetadata, NodeArg
from ._devices import OrtEpDevice, OrtMemoryInfo
from ._environment import PROVIDER, ignore
from ._feeds import FeedChecker
from ._loading import load_model
from ._options import RunOptions, SessionOptions
from ._profiling import SessionTrace
from ._saving import save_model
from ._values import OrtValue

__all__ = ["InferenceSession"]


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
        source = os.fspath(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._options = options = sess_options._snapshot() if sess_options else SessionOptions()
        self.set_providers(providers or options._providers, provider_options)
        trace = SessionTrace(options.profile_file_prefix) if options.enable_profiling else None
        with dependencies_visible():
            network = load_model(source, options)
        if options.optimized_model_filepath:
            try:
                save_model(files_of(network), options)
            except Error as error:
                raise _errors.Fail.of(error) from error
        if trace:
            trace.add_session_event("session_initialization")
            weakref.finalize(self, trace.end)
        self._trace, self._declared = trace, Declarations(network, options)
        self._run = observed(network, partial(trace.run, network) if trace else None)
        self._checked = FeedChecker(self._declared)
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
            raise _errors.translated(error) from error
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
        """Write the profile and return its path, which is "" if there is none to write."""
        return self._trace.end() if self._trace else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._trace.start_time_ns if self._trace else 0

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._declared.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._declared.outputs]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self._declared.inputs]

    def get_tuning_results(self) -> list[dict[str, Any]]:
        return []

    create_ortvalue_from_shape_and_type = OrtValue.ortvalue_from_shape_and_type
    disable_fallback = enable_fallback = set_ep_dynamic_options = set_tuning_results = ignore
