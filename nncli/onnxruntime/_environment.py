"""The functions of the `onnxruntime` module, which concern the process and not one session."""

from importlib.metadata import version

__all__ = [
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

# The interface is that of this release of ONNX Runtime.
__version__ = "1.32.0"
PROVIDER = "CPUExecutionProvider"
# Sessions that are made from now on draw their random numbers from this.
seed: int | None = None


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"ORT Build Info: nncli {version('nncli')}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def set_seed(value: int) -> None:
    global seed
    seed = value


def ignore(*arguments: object, **keywords: object) -> None:
    """Ignore a setting of something that nncli does not have, and that changes no result."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = ignore
set_default_logger_callback = set_default_logger_severity = set_default_logger_verbosity = ignore
set_global_thread_pool_sizes = ignore
