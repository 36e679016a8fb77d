"""The options of a session and of a run.

Most of them tune ONNX Runtime's own engine, and are accepted without effect. One that would change
the results is honoured if nncli has its like, and is otherwise refused.
"""

import os
import platform
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

import numpy as np

from ..runtime.network import Array
from ._environment import ignore
from ._errors import refuse

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "RunOptions",
    "SessionOptions",
]

WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
# With any other value than this one, an entry changes a result or asks for a file.
_ONLY_VALUES = {
    "ep.context_enable": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.compile_only": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.gqa_value_layout": "BNSH",
    "session.moe.offload.min_expert_weight": "0",
    "session.moe.offload.skip_tail_cold_only": "0",
    "session.moe.offload.tail_substitution_threshold": "0",
}
# Each of these keeps in float what would be computed on integers, as the precision "exact" does.
_EXACT_ENTRIES = {
    ("mlas.qnbit.force_fp32", "1"),
    ("session.disable_quant_qdq", "1"),
    ("session.qdq_matmulnbits_accuracy_level", "0"),
    ("session.qdq_matmulnbits_accuracy_level", "1"),
}
_BFLOAT16_ON_ARM = "mlas.enable_gemm_fastmath_arm64_bfloat16"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_LAYOUT = 0, 1, 2, 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL, ORT_PARALLEL = 0, 1


class ExecutionOrder(IntEnum):
    DEFAULT, PRIORITY_BASED, MEMORY_EFFICIENT = 0, 1, 2


@dataclass(slots=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _sizes_by_name: dict[str, int] = field(default_factory=dict)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    # Each value comes with whether the model must have an initializer of its name.
    _initializers: dict[str, tuple[Array, bool]] = field(default_factory=dict)
    _weight_files: dict[str, bytes] = field(default_factory=dict)
    _providers: list[str] = field(default_factory=list)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        if value != _ONLY_VALUES.get(key, value):
            refuse(f"'{key}' with the value '{value}'")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        self._providers.append(name)

    def add_provider_for_devices(self, devices: Sequence[Any], options: dict[str, str]) -> None:
        self._providers += (device.ep_name for device in devices)

    def add_initializer(self, name: str, value: Any) -> None:
        self._add_initializer(name, value, must_exist=False)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(names, values, strict=True):
            self._add_initializer(name, value, must_exist=True)

    def _add_initializer(self, name: str, value: Any, must_exist: bool) -> None:
        if name in self._initializers:
            raise RuntimeError(f"An OrtValue for this name has already been added: {name}")
        self._initializers[name] = np.asarray(value), must_exist

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._weight_files[os.path.normpath(name)] = bytes(buffer)[:length]

    def register_custom_ops_library(self, path: str) -> None:
        refuse("libraries of operators; supply each one with nncli.register_operator")

    set_provider_selection_policy = set_provider_selection_policy_delegate = ignore
    set_load_cancellation_flag = ignore

    def _snapshot(self) -> Self:
        """Return a copy that later changes do not reach. It shares the weights."""
        snapshot = copy(self)
        for name in SessionOptions.__dataclass_fields__:
            setattr(snapshot, name, copy(getattr(self, name)))
        return snapshot

    def _keywords(self) -> dict[str, Any]:
        """Return the keywords of `nncli.load` that these options stand for."""
        is_plain = self.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
        is_arm = platform.machine().lower() in ("aarch64", "arm64")
        precision = "float32"
        if is_plain or _EXACT_ENTRIES & self._entries.items():
            precision = "exact"
        elif is_arm and self._entries.get(_BFLOAT16_ON_ARM) == "1":
            precision = "bfloat16"
        return {"threads": max(self.intra_op_num_threads, 0) or None, "precision": precision}


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    """Of a run's options, `terminate` stops the runs that have not begun."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: object) -> None:
        refuse("adapters")
