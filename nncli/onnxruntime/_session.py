"""ONNX Runtime's InferenceSession, as a wrapper around an `nncli.Network`."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

from .._interfaces.internals import files_of
from .._interfaces.observers import observed
from .._interfaces.shadowing import dependencies_visible
from ..parsers.onnx.file import read_outline
from ..runtime.execution.workers import submit
from ..runtime.network import Error
from . import _errors
from ._binding import IOBinding
from ._declarations import Declarations, ModelMetadata, NodeArg
from ._devices import OrtEpDevice, OrtMemoryInfo
from ._environment import PROVIDER, ignore
from ._feeds import FeedChecker
from ._loading import apply_model_config, load_model
from ._options import RunOptions, SessionOptions
from ._profiling import SessionTrace
from ._providers import OrtEpAssignedNode, OrtEpAssignedSubgraph, check_and_normalize_provider_args
from ._saving import save_model
from ._values import OrtValue, OrtValueVector

__all__ = ["InferenceSession", "Session"]

_RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"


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
        # Where the list of providers is not valid, ONNX Runtime falls back to the CPU's too.
        with suppress(ValueError):
            check_and_normalize_provider_args(
                providers or options._providers, provider_options, [PROVIDER]
            )
        if kwargs.get("read_config_from_model", os.getenv("ORT_LOAD_CONFIG_FROM_MODEL") == "1"):
            apply_model_config(source, options)
        trace = SessionTrace(options.profile_file_prefix) if options.enable_profiling else None
        with dependencies_visible():
            network = load_model(source, options)
        self._files = files_of(network)
        if options.optimized_model_filepath:
            try:
                save_model(self._files, options)
            except Error as error:
                raise _errors.Fail.of(error) from error
        if trace:
            trace.add_session_event("session_initialization")
            weakref.finalize(self, trace.end)
        self._trace, self._declared = trace, Declarations(network, options)
        self._run = observed(network, partial(trace.run, network) if trace else None)
        self._checked = FeedChecker(self._declared)
        self._output_names = [output.name for output in self._declared.outputs]
        # Libraries read these too.
        self._inputs_meta, self._outputs_meta = self._declared.inputs, self._declared.outputs
        self._providers, self._provider_options = [PROVIDER], {PROVIDER: dict[str, str]()}
        self._model_meta, self._sess_options = self._declared.metadata, options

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

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[object],
    ) -> None:
        named = dict(zip(feed_names, feeds, strict=True))
        results = self.run_with_ort_values(fetch_names, named, run_options)
        for result, target in zip(results, fetches, strict=False):
            target.update_inplace(result)
        fetches += results[len(fetches) :]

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
        providers = [providers] if isinstance(providers, str) else providers
        names, _ = check_and_normalize_provider_args(providers, provider_options, [PROVIDER])
        for name in names:
            if not name.endswith("ExecutionProvider"):
                raise RuntimeError(f"Unknown Provider Type: {name}")

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        if self._options._entries.get(_RECORD_ASSIGNMENT) != "1":
            raise _errors.Fail.of(
                f"Session configuration entry '{_RECORD_ASSIGNMENT}' must be set to \"1\""
            )
        return [
            OrtEpAssignedSubgraph(OrtEpAssignedNode(node.name, node.domain, node.op_type))
            for node in read_outline(self._files).graph.node
        ]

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


Session = InferenceSession
