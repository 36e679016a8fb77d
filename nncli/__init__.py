"""Run TFLite and ONNX models.

This is the public interface. Each name is imported when it is first used, so that `nncli --help`
does without NumPy and the runtime, and the command line can catch Ctrl-C while they load.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._api import Network, Port, State, load, register_operator
    from ._generation.generator import Generator, load_generator
    from ._pipeline.public import Pipeline, pipeline
    from ._tasks.boxes import Boxes
    from ._tasks.classes import Classes
    from ._tasks.embedding import Embedding
    from ._tasks.entities import Entities
    from ._tasks.generated_text import GeneratedText
    from ._tasks.masks import Mask
    from ._tasks.questions import Span
    from ._tasks.task import Answer, Series, Tensors
    from ._tasks.transcript import Transcript
    from .runtime.network import Error, InputError, ModelError, UnsupportedError

    __version__: str
else:
    _NAMES_BY_MODULE = {
        "_api": "Network Port State load register_operator",
        "_generation.generator": "Generator load_generator",
        "_pipeline.public": "Pipeline pipeline",
        "_tasks.boxes": "Boxes",
        "_tasks.classes": "Classes",
        "_tasks.embedding": "Embedding",
        "_tasks.entities": "Entities",
        "_tasks.generated_text": "GeneratedText",
        "_tasks.masks": "Mask",
        "_tasks.questions": "Span",
        "_tasks.task": "Answer Series Tensors",
        "_tasks.transcript": "Transcript",
        "runtime.network.errors": "Error InputError ModelError UnsupportedError",
    }

    def __getattr__(name: str) -> object:
        """Import a public name from the module that defines it."""
        if name == "__version__":
            from importlib.metadata import version

            return version("nncli")
        if name not in __all__:
            raise AttributeError(f"module 'nncli' has no attribute '{name}'")
        from importlib import import_module

        source = next(module for module, names in _NAMES_BY_MODULE.items() if name in names.split())
        globals()[name] = getattr(import_module(f"{__name__}.{source}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Answer",
    "Boxes",
    "Classes",
    "Embedding",
    "Entities",
    "Error",
    "GeneratedText",
    "Generator",
    "InputError",
    "Mask",
    "ModelError",
    "Network",
    "Pipeline",
    "Port",
    "Series",
    "Span",
    "State",
    "Tensors",
    "Transcript",
    "UnsupportedError",
    "load",
    "load_generator",
    "pipeline",
    "register_operator",
]
