"""An encoder-decoder as a pipeline uses it: with its tokenizer, and in a form that can be sent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from .._cache import CacheFolder
from .._model_folder import ModelFolder
from ..parsers import Request
from ..runtime.options import Options
from .model import LanguageModel, ModelRequests
from .text import TextCodec


class EncoderDecoder:
    """An encoder-decoder has a language model with an `encoder`, and a codec for its `text`."""

    def __init__(
        self,
        folder: ModelFolder,
        options: Options,
        cache: CacheFolder = None,
        requests: ModelRequests | None = None,
    ) -> None:
        self._folder, self.text = folder, TextCodec(folder, None)
        self.language_model = model = LanguageModel(folder, options, cache, requests)
        assert model.encoder
        self.encoder, self.requests = model.encoder, model.requests

    def saved(self) -> dict[str, Any]:
        """Return all of its files, as plain values that a pickle may keep."""
        models = [
            one and (one.path.name, one.files.contents(), one.operators.used.copy())
            for one in self.requests
        ]
        return {"models": models, "files": self._folder.contents}

    @classmethod
    def restored(cls, saved: Mapping[str, Any], options: Options) -> Self:
        requests = (x and Request(Path(x[0]), None, x[2], x[1]) for x in saved["models"])
        return cls(ModelFolder(None, saved["files"]), options, None, ModelRequests(*requests))
