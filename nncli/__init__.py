"""Run TFLite and ONNX models."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._api import Network, Port, State, load, register_operator
    from ._generation.generator import Generator, load_generator
    from .runtime.network import Error, InputError, ModelError, UnsupportedError

    __version__: str
else:

    def __getattr__(name: str) -> object:
        """NumPy and the runtime load on first use, so the command line can catch Ctrl-C there."""
        if name == "__version__":
            from importlib.metadata import version

            return version("nncli")
        if name not in __all__:
            raise AttributeError(f"module 'nncli' has no attribute '{name}'")
        from importlib import import_module

        home = "_generation.generator" if name in ("Generator", "load_generator") else "_api"
        home = "runtime.network.errors" if name.endswith("Error") else home
        globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Error",
    "Generator",
    "InputError",
    "ModelError",
    "Network",
    "Port",
    "State",
    "UnsupportedError",
    "load",
    "load_generator",
    "register_operator",
]
