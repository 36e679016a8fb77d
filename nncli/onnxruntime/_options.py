"""The options of a session and of a run.

Most of them tune ONNX Runtime's own engine, and are accepted without effect. One that would change
the results is refused.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from . import _errors
from ._environment import ignore

# Each of these asks for other numbers than the model's own, unless it is "0".
_CHANGE_RESULTS = (
    "optimization.enable_gelu_approximation",
    "session.enable_quant_qdq_cleanup",
    "mlas.qnbit.force_fp32",
    "session.moe.offload.min_expert_weight",
    "session.moe.offload.skip_tail_cold_only",
    "session.moe.offload.tail_substitution_threshold",
)


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_LAYOUT = 0, 1, 2, 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL, ORT_PARALLEL = 0, 1


class ExecutionOrder(IntEnum):
    DEFAULT, PRIORITY_BASED, MEMORY_EFFICIENT = 0, 1, 2


class OrtAllocatorType(IntEnum):
    INVALID, ORT_DEVICE_ALLOCATOR, ORT_ARENA_ALLOCATOR = -1, 0, 1


class OrtMemType(IntEnum):
    CPU_INPUT, CPU_OUTPUT, CPU, DEFAULT = -2, -1, -1, 0


def _refuse(what: str) -> NoReturn:
    raise _errors.NotImplemented.of(f"nncli does not support {what}")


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
    """Of these options, only `intra_op_num_threads` and free sizes' overrides have an effect."""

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

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _CHANGE_RESULTS and value != "0":
            _refuse(f"'{key}', which changes results")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, *arguments: object) -> None:
        _refuse("replacing a model's weights through its options")

    def register_custom_ops_library(self, path: str) -> None:
        _refuse("libraries of operators; supply each one with nncli.register_operator")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer
    set_provider_selection_policy = set_load_cancellation_flag = ignore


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
        _refuse("adapters")
