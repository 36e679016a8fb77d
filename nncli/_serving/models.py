"""Keep the models that a server offers, by the names that requests use."""

from collections.abc import Callable, Sequence
from threading import Lock
from time import time
from typing import NamedTuple

from .._generation.generator import Generator
from .._generation.text import TextCodec
from .._writing.text import Document
from .pipelines import ServedPipeline
from .replies import RequestError


class ServedGenerator(NamedTuple):
    generator: Generator
    codec: TextCodec


class ServedModel:
    """A served model has a pipeline, and if it is a language model, a generator too.

    `load` returns the same pipeline each time. A decoder's is another copy of its weights, so it
    waits until it is used.
    """

    def __init__(
        self, name: str, load: Callable[[], ServedPipeline], language: ServedGenerator | None
    ) -> None:
        self.name, self._load, self.language = name, load, language
        self._loading, self._created = Lock(), int(time())
        if language is None:
            load()

    @property
    def pipeline(self) -> ServedPipeline:
        with self._loading:
            return self._load()

    def cannot(self, what: str) -> RequestError:
        return RequestError(400, f"the model '{self.name}' cannot {what}", "model")

    def describe(self) -> Document:
        return {"id": self.name, "object": "model", "created": self._created, "owned_by": "nncli"}


class Catalog:
    def __init__(self, models: Sequence[ServedModel]) -> None:
        self.models = {model.name: model for model in models}

    def find(self, name: str | None) -> ServedModel:
        """Return the model of this name. A request to a server of one model need not name it."""
        if name is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        if name in self.models:
            return self.models[name]
        known = ", ".join(f"'{known}'" for known in self.models)
        if name is None:
            raise RequestError(400, f"'model' is missing; choose from {known}", "model")
        message = f"there is no model '{name}'; choose from {known}"
        raise RequestError(404, message, "model", "model_not_found")
