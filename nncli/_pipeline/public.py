"""Provide `nncli.pipeline`, which answers samples from Python as `nncli run` does.

Python objects are converted to the same samples that files give, so both take the same path.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np

from .._api import Network, load, options_for
from .._card import Fact, Flags, ModelCard, card_with_files
from .._card.sentence_modules import POOLINGS
from .._card.sounds import USUAL_RATE, as_rate
from .._inputs import InputRequest, Sample, SampleOrigin
from .._inputs.contents import InputData, Text
from .._inputs.folders import folder_items, is_folder_of_inputs
from .._inputs.recordings import Recording
from .._model_folder import ModelFolder
from .._tasks import Answer, Series
from ..runtime.network import FLOAT32, Array, Error, InputError, ModelError
from ..runtime.network.limits import enforcing
from .preparation import Preparation
from .streaming import PlainEngine, outcomes_of

if TYPE_CHECKING:
    from PIL import Image

    from .._generation.encoder_decoder import EncoderDecoder

    One: TypeAlias = os.PathLike[str] | str | tuple[str, str] | Image.Image | Array | dict[str, Any]

# Only the pipeline of an encoder-decoder needs the second version.
_PICKLE_VERSION = 2
# This stands for a file's name in the messages about a sample that has none.
_GIVEN = Path("the sample")


class Pipeline:
    """A pipeline is a model that takes samples and gives answers. `nncli.pipeline` makes one.

    Any number of threads may use it at once. Of an encoder-decoder, `network` is the encoder.
    """

    __module__ = "nncli"  # Pickles name it by its public name.

    def __init__(
        self, network: Network, card: ModelCard, encoder_decoder: EncoderDecoder | None = None
    ) -> None:
        self.network, self._card, self._encoder_decoder = network, card, encoder_decoder
        self._preparation = Preparation(self._card)
        # Reading all the files now reports their faults at once, and makes a pickle complete.
        self.facts: list[Fact] = []
        for fact in self._preparation.facts():
            if isinstance(fact, Error):
                raise fact
            self.facts.append(fact)
        self._card.read_files()

    @overload
    def __call__(self, samples: One) -> Any: ...
    @overload
    def __call__(self, samples: Iterable[One]) -> Iterator[Any]: ...
    def __call__(self, samples: One | Iterable[One]) -> Any:
        """Answer one sample, or return an iterator with the answer to each of many, in order.

        A file of several frames, windows or lines gets a `Series`, with an answer for each.
        """
        answers = self._grouped(self._many(samples))
        return next(answers) if _is_one(samples) else answers

    def stream(self, samples: One | Iterable[One]) -> Iterator[Any]:
        """Give an answer for each frame, window, line or spoken segment as it comes."""
        return (answer for _, answer in self._answers(self._many(samples), in_parts=True))

    def _many(self, samples: Any) -> Iterable[Any]:
        if _is_one(samples):
            return [samples]
        if isinstance(samples, os.PathLike):
            return folder_items(Path(samples), self._preparation.say)
        if isinstance(samples, bytes | bytearray) or not isinstance(samples, Iterable):
            raise _no_sample(samples)
        return samples

    def _grouped(self, given: Iterable[Any]) -> Iterator[Answer]:
        parts: list[Answer] = []
        for sample, answer in self._answers(given):
            parts.append(answer)
            if sample.is_last:
                origin = SampleOrigin(sample.place.file)
                yield Series(parts, place=origin) if sample.is_part else answer
                parts = []

    def _answers(
        self, given: Iterable[Any], in_parts: bool = False
    ) -> Iterator[tuple[Sample, Answer]]:
        loaded = self.network._loaded
        engine = PlainEngine(loaded, self._encoder_decoder)
        samples = chain.from_iterable(map(self._samples, given))
        outcomes = outcomes_of(samples, self._preparation, engine, in_parts)
        while True:
            # The limits hold for nncli's own work, and not for the caller's between two answers.
            with enforcing(loaded.options.limits):
                outcome = next(outcomes, None)
            if outcome is None:
                return
            if outcome.answer is None:
                assert outcome.sample.error
                raise outcome.sample.error
            assert outcome.task
            if outcome.is_partial or not (in_parts and outcome.task.generates):
                yield outcome.sample, outcome.answer

    def _samples(self, given: Any) -> Iterator[Sample]:
        reader = self._preparation.reader
        if isinstance(given, os.PathLike):
            if not os.path.lexists(given):  # The command line would take it for typed numbers.
                return reader.of_sources(partial(_missing, given))
            return reader.of_files([(None, Path(given))], InputRequest(), os.fspath(given))
        return reader.of_sources(partial(self._sources, given))

    def _sources(self, given: Any) -> dict[str, InputData]:
        card, reader = self._card, self._preparation.reader
        if isinstance(given, str) or _is_pair(given):
            if isinstance(given, str) and not card.ids and os.path.isfile(given):
                raise InputError(f"a str is a text; for the file, pass pathlib.Path({given!r})")
            text = Text(given) if isinstance(given, str) else Text(*given)
            return reader.with_texts({}, iter([text]))
        if not (_is_one(given) and card.main_input):
            raise _no_sample(given)
        sources: dict[str, InputData] = {}
        for key, value in (
            given.items() if isinstance(given, Mapping) else [(card.main_input, given)]
        ):
            if (name := reader.ports.known.get(key)) is None:
                known = ", ".join(f"'{name}'" for name in reader.ports.names)
                raise InputError(f"the model has no input '{key}'; it takes {known}")
            if isinstance(value, os.PathLike):
                sources |= reader.ports.assign([(name, Path(value))], self._preparation.say)
            else:
                sources[name] = InputData(_GIVEN, self._content(name, value))
        return sources

    def _content(self, name: str, value: Any) -> Any:
        """Decode an image, or plain pixels or a waveform if the model's files describe those."""
        card = self._card
        if not _is_image(value):
            value = np.asarray(value)
            if value.ndim == 1 and value.dtype.kind == "f" and card.describes_sound:
                rate = card.rate[0] if card.rate else USUAL_RATE
                return Recording(_GIVEN, rate, [value.astype(FLOAT32)[:, None]], [])
            is_pixels = value.dtype == np.uint8 and value.ndim == 3 and value.shape[2] in (3, 4)
            if not (is_pixels and "image" in card.kinds()):
                return value
        from PIL import Image

        from .._inputs.pictures import decoding, picture_of

        with decoding(_GIVEN):
            return picture_of(value if _is_image(value) else Image.fromarray(value))

    def __getstate__(self) -> dict[str, Any]:
        """Return the state as plain values. Users store it, so each version must stay readable."""
        card = self._card
        saved = {"files": card.folder.contents, "flags": asdict(card.flags)}
        if not self._encoder_decoder:
            return {"version": 1, "network": self.network, **saved}
        models, options = self._encoder_decoder.saved(), self.network._options
        return {"version": 2, "encoder_decoder": models, "options": options, **saved}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved["version"] > _PICKLE_VERSION:
            raise ModelError("this pipeline was pickled by a newer nncli; upgrade to read it")
        network, whole, folder = saved.get("network"), None, ModelFolder(None, saved["files"])
        if network is None:
            from .._generation.encoder_decoder import EncoderDecoder

            whole = EncoderDecoder.restored(
                saved["encoder_decoder"], options_for(**saved["options"])
            )
            network = _encoder_of(whole, saved["options"])
        card = ModelCard(network._loaded.model, folder, Flags(**saved["flags"]))
        Pipeline.__init__(self, network, card, whole)


def _encoder_of(model: EncoderDecoder, options: dict[str, Any]) -> Network:
    assert model.requests.encoder
    network = Network(model.encoder)
    network._request, network._options = model.requests.encoder, options
    return network


def _load(folder: ModelFolder, keywords: dict[str, Any]) -> tuple[Network, EncoderDecoder | None]:
    """Load a folder's model, or else its encoder-decoder, with the keywords of `load`."""
    if not folder.is_encoder_decoder:
        return load(folder.model, **keywords), None
    from .._generation.encoder_decoder import EncoderDecoder

    options: dict[str, Any] = {"strict": True} | {
        k: x for k, x in keywords.items() if k not in ("cache", "signature")
    }
    whole = EncoderDecoder(folder, options_for(**options), keywords.get("cache"))
    return _encoder_of(whole, options), whole


def _is_one(given: object) -> bool:
    if isinstance(given, os.PathLike):
        return not is_folder_of_inputs(Path(given))
    return isinstance(given, str | np.ndarray | Mapping) or _is_pair(given) or _is_image(given)


def _is_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and all(isinstance(x, str) for x in given)


def _is_image(given: object) -> bool:
    """Return whether this is a PIL image, without importing Pillow: whoever has one has done so."""
    library = sys.modules.get("PIL.Image")
    return isinstance(given, getattr(library, "Image", ()))


def _missing(path: os.PathLike[str]) -> dict[str, InputData]:
    raise InputError(f"cannot read '{os.fspath(path)}': there is no such file")


def _no_sample(given: object) -> InputError:
    return InputError(
        "a sample is a Path, a text, a tuple of two texts, a PIL image, an array, or a dict of "
        f"inputs by name, and not {type(given).__name__}"
    )


def pipeline(
    model: str | os.PathLike[str] | bytes,
    *,
    task: str | None = None,
    top: int = 5,
    min_score: float | None = None,
    labels: Sequence[str] | os.PathLike[str] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    rate: int | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    pooling: str | None = None,
    prompt: str | None = None,
    truncate: bool = False,
    mask_marks: str | None = None,
    stored_integers: bool = False,
    language: str | None = None,
    variant: str | None = None,
    **load_options: Any,
) -> Pipeline:
    """Load a model with the files beside it, from its folder, its file or its hf:// address.

    Each keyword means what the option of `nncli run` with its name does. Any others go to `load`.
    """
    choices = {"pooling": (pooling, POOLINGS), "mask_marks": (mask_marks, ("tokens", "padding"))}
    for name, (value, known) in choices.items():
        if value is not None and value not in known:
            raise InputError(f"there is no {name} '{value}'; choose from {', '.join(known)}")
    if top < 0:
        raise InputError(f"top must be at least 0, not {top}")
    if isinstance(model, bytes):
        folder, network, whole = ModelFolder(None), load(model, **load_options), None
    else:
        folder = ModelFolder(model, variant=variant)
        network, whole = _load(folder, load_options)
    tokenizer_file = None if tokenizer is None else Path(tokenizer)
    label_file, names = (
        (Path(labels), None) if isinstance(labels, str | os.PathLike) else (None, labels)
    )
    flags = Flags(
        task,
        strict=load_options.get("strict", True),
        labels=None if names is None else list(map(str, names)),
        top=top,
        min_score=min_score,
        stored_integers=stored_integers,
        mean=None if mean is None else np.ravel(mean).tolist(),
        std=None if std is None else np.ravel(std).tolist(),
        rate=None if rate is None else as_rate(rate, "the rate"),
        pooling=pooling,
        prompt=prompt,
        truncate=truncate,
        mask_marks=mask_marks,
        language=language,
        has_decoder=bool(whole),
    )
    card = card_with_files(network._loaded.model, folder, flags, tokenizer_file, label_file)
    return Pipeline(network, card, whole)
