"""The functions of the `onnxruntime` module, which concern the process and not one session."""

import warnings
from importlib.metadata import version

# The interface is that of this release of ONNX Runtime.
__version__ = "1.32.0"
PROVIDER = "CPUExecutionProvider"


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


def set_seed(seed: int) -> None:
    warnings.warn("nncli seeds a random operator only by its own attribute", stacklevel=2)


def ignore(*arguments: object, **keywords: object) -> None:
    """Ignore a setting of something that nncli does not have, and that changes no result."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = ignore
set_default_logger_severity = set_default_logger_verbosity = set_global_thread_pool_sizes = ignore
