"""Load the models that the command line names, each as what it is: a generator or a pipeline."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from .._card import ModelCard
from .._generation.generator import Generator
from .._generation.text import TextCodec
from .._model_folder import ModelFolder
from .._running.engines import Watching, engine_for
from .._writing.terminal import note
from ..runtime.generation.ports import NoDecoderError
from ..runtime.network import Error, InputError, Model
from ..runtime.network.limits import enforcing
from ..runtime.options import Options
from .models import Catalog, ServedGenerator, ServedModel
from .pipelines import ServedPipeline

# A compressed file has two suffixes.
_INNER_SUFFIX = r"\.(onnx|tflite|tar)$"


@dataclass(frozen=True)
class ModelLoader:
    """A model loader has the options that hold for all of a server's models."""

    options: Options
    # This makes a card with the user's flags, given whether the model has a decoder.
    describe: Callable[[Model, ModelFolder, bool], ModelCard]
    signature: str | None = None
    variant: str | None = None
    cache: str | None = None

    def catalog(self, arguments: Sequence[str]) -> Catalog:
        """Load each [NAME=]MODEL."""
        return Catalog([self._model(*named) for named in _by_name(arguments).items()])

    def _model(self, name: str, location: str) -> ServedModel:
        folder, generator = ModelFolder(location, variant=self.variant), None
        load = cache(partial(self._pipeline, folder))
        if folder.is_encoder_decoder:
            if (parts := load().engine.encoder_decoder) and load().card.ids:
                generator = Generator._sharing(parts.language_model)
        elif folder.read("tokenizer.json") and self.signature is None:
            with suppress(NoDecoderError):
                generator = Generator(folder, self.options, self.cache)
        # The codec gets no context length, since the server bounds a prompt's characters.
        language = ServedGenerator(generator, TextCodec(folder, None)) if generator else None
        return ServedModel(name, load, language)

    def _pipeline(self, folder: ModelFolder) -> ServedPipeline:
        with enforcing(self.options.limits):  # A request's lower limits may be in force.
            engine = engine_for(folder, self.signature, self.options, self.cache, Watching())
            card = self.describe(engine.model, folder, bool(engine.encoder_decoder))
            pipeline = ServedPipeline(card, engine)
            for fact in pipeline.preparation.facts():
                if isinstance(fact, InputError):  # An option does not fit the model.
                    raise fact
                if isinstance(fact, Error):  # Arrays need none of what the files say.
                    note(f"Warning: {fact}")
            pipeline.preparation.side_files()  # No request has to read a file, then.
            return pipeline


def _by_name(arguments: Sequence[str]) -> dict[str, str]:
    """Return each [NAME=]MODEL by its name, which by default is its repository's or its file's."""
    found: dict[str, str] = {}
    for argument in arguments:
        name, sign, location = argument.partition("=")
        if not (name and sign) or os.path.exists(argument):
            name, location = _usual_name(argument), argument
        if name in found:
            raise InputError(f"two models are named '{name}'; give one another name, as NAME=MODEL")
        found[name] = location
    return found


def _usual_name(location: str) -> str:
    if repository := re.match("hf://(?:spaces/|datasets/)?([^/]+/[^/@]+)", location):
        return repository[1]
    path = Path(os.path.abspath(location))
    for part in (path, *path.parents):
        is_folder = os.path.isdir(part)
        name = part.name if is_folder else re.sub(_INNER_SUFFIX, "", part.stem)
        # These names say nothing, unlike the folder or the container above.
        if name and name != ("onnx" if is_folder else "model"):
            return name
    return "model"
