"""Put together what the flags, the files, the metadata and the graph say about a model.

A flag outranks a file beside the model, which outranks the model's metadata, which outranks the
graph. Each part is worked out once, when it is first needed, and the larger readers are imported
only then. So a model that is given arrays does not depend on the files that describe its images or
texts.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._model_folder import ModelFolder
from ..runtime.generation.ports import DecoderPorts
from ..runtime.network import InputError, Model, ModelError, Symbol, Tensor, TensorInfo
from ..runtime.network.model import PortMetadata
from . import sounds
from .decoders import ports_if_decoder
from .facts import ASSUMED, GRAPH, METADATA, NAME, Fact, Flags, Settings, read_settings
from .graph import Ending, GraphFacts
from .labels import Labels, configured_labels, fitted_labels, packed_labels, read_labels
from .ports import Role, holds_reals, input_roles, marks_tokens, output_role
from .scores import Calibrator, Scoring
from .sizes import Known, Labelled, Sizes, labelled
from .tokenizer import tokenizer_source

if TYPE_CHECKING:
    from .image_processors import ImageProcessor
    from .images import ImageInput
    from .sentence_modules import SentenceModules
    from .texts import Alphabet, TextInput
    from .whisper import WhisperSettings

T = TypeVar("T")


class Output(NamedTuple):
    name: str
    info: TensorInfo
    # None stands for a free size. The shape is empty if even the rank is free.
    shape: tuple[int | None, ...]
    role: Role | None
    ending: Ending | None
    metadata: PortMetadata

    @property
    def is_real(self) -> bool:
        return holds_reals(self.info)


class ModelCard:
    """A model card says what a model's inputs and outputs mean."""

    def __init__(
        self, model: Model, folder: ModelFolder | None = None, flags: Flags | None = None
    ) -> None:
        self.model, self.flags = model, flags or Flags()
        self.folder = folder or ModelFolder(None)
        self.graph = GraphFacts(model.graph)
        self.inputs = dict(zip(model.input_names, model.graph.inputs, strict=True))
        self.inputs |= {name: Tensor(info, name) for name, info in model.overridable.items()}
        self.roles = input_roles(model)
        self._parts: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        part: T = self._parts[key] if key in self._parts else self._parts.setdefault(key, make())
        return part

    @cached_property
    def _config(self) -> Settings:
        return read_settings(self.folder, "config.json")

    @cached_property
    def _preprocessor(self) -> Settings:
        """Read the preprocessor's settings, which newer transformers save in the processor's."""
        if not (settings := read_settings(self.folder, "preprocessor_config.json")):
            whole = read_settings(self.folder, "processor_config.json")
            settings = whole.part("image_processor") or whole.part("feature_extractor")
        is_spectrogram = bool(self.with_role(Role.SPECTROGRAM))
        return sounds.with_whisper_defaults(settings, self._config) if is_spectrogram else settings

    @cached_property
    def head(self) -> str:
        """Return the task that config.json names, such as TokenClassification, or else ""."""
        names = self._config.get("architectures", [""]) or [""]
        found = re.search("(?<=[a-z0-9A-Z])For([A-Z][A-Za-z]+)", str(names[0]))
        return found[1] if found else ""

    @property
    def task_source(self) -> str:
        return self._config.source if self.head else GRAPH

    def read_files(self) -> None:
        """Read the settings that any kind of sample may need, so that the folder holds them."""
        _ = self._config, self._preprocessor

    # Inputs

    def with_role(self, *roles: Role) -> list[str]:
        return [name for name, role in self.roles.items() if role in roles]

    def shape(self, name: str) -> tuple[int | Symbol, ...] | None:
        """Return an input's declared shape, with the sizes that the weights decide filled in."""
        shape, decided = self.inputs[name].info.shape, self.graph.decided_sizes
        return shape and tuple(decided.get(n, n) if isinstance(n, Symbol) else n for n in shape)

    def sizes(self) -> Sizes:
        """Start to settle the free sizes, for one run."""
        return Sizes(self.model, self._declared, self.flags, self._example)

    @cached_property
    def _declared(self) -> dict[str, Labelled]:
        states = self.with_role(Role.STATE)
        return {name: labelled(self.shape(name), int(name in states)) for name in self.inputs}

    def _example(self, name: str) -> tuple[int, ...] | None:
        """Return the shape that the files suggest for an input."""
        if name == self.main_input and len(self.known(name) or ()) == 4:
            with suppress(ModelError):  # Random data needs none of an image's steps.
                if shape := self.image(name).usual_shape(self.known(name)):
                    return shape
        if self.roles.get(name) is Role.SPECTROGRAM and self.log_mel:
            return 1, self.log_mel.bands, self.log_mel.frames
        return self.model.example_shapes.get(name)

    def known(self, name: str) -> Known:
        """Return an input's shape as the model and the flags fix it, with None for what is free."""
        return self._once(("known", name), lambda: self.sizes().known(name))

    @cached_property
    def decoder(self) -> DecoderPorts | None:
        """Return the ports of a language model that has a KV cache, if this is one."""
        return ports_if_decoder(self.model)

    @cached_property
    def image_processor(self) -> ImageProcessor | None:
        from .image_processors import read_image_processor

        return read_image_processor(self._preprocessor, self._config)

    def image(self, name: str) -> ImageInput:
        def read() -> ImageInput:
            from .images import ImageInput, normalization_of

            info, processor = self.inputs[name].info, self.image_processor
            packed = self.model.input_metadata.get(name, PortMetadata()).normalization
            normalization = normalization_of(info, self.flags, processor, packed)
            return ImageInput(name, info, self.model.format, processor, normalization, bool(packed))

        return self._once(("image", name), read)

    @cached_property
    def rate(self) -> tuple[int, str] | None:
        """Return the sample rate that the model works at, and what states it."""
        if self.flags.rate:
            return self.flags.rate, "--rate"
        if stated := self._preprocessor.values.get("sampling_rate"):
            return sounds.as_rate(stated, "the sampling_rate"), self._preprocessor.source
        if (text := self.model.metadata.get("sample_rate")) is not None:
            return sounds.as_rate(text, "the model's sample_rate"), METADATA
        for name in self.with_role(Role.RATE):
            if tested := self.graph.tested_value(self.inputs[name]):
                return sounds.as_rate(tested, "the rate that the model tests for"), GRAPH
        return None

    @property
    def describes_sound(self) -> bool:
        return "sampling_rate" in self._preprocessor.values

    @cached_property
    def log_mel(self) -> sounds.LogMel | None:
        """Return the spectrogram that the model takes, if it is Whisper's."""
        return sounds.read_log_mel(self._preprocessor) if self.with_role(Role.SPECTROGRAM) else None

    def sound(self, name: str) -> sounds.SoundInput:
        def read() -> sounds.SoundInput:
            settings = self._preprocessor
            is_usual = settings.get("feature_extractor_type", "").startswith("Wav2Vec2")
            normalizes = self.describes_sound and settings.get("do_normalize", is_usual)
            rate, source = self.rate or (None, None)
            return sounds.SoundInput(
                name,
                self.inputs[name].info,
                rate,
                source,
                settings.source if normalizes else None,
                self.roles.get(name) is Role.SPECTROGRAM or sounds.takes_spectrogram(settings),
                self.log_mel if self.roles.get(name) is Role.SPECTROGRAM else None,
            )

        return self._once(("sound", name), read)

    def carried(self, sound: str, given: Collection[str]) -> dict[str, str]:
        return sounds.carried_states(self.model, self.roles, sound, self.flags.carry, given)

    @cached_property
    def ids(self) -> str | None:
        """Return the input that takes token ids, if one can be told."""
        return next(iter(self.with_role(Role.TOKEN_IDS)), None)

    @cached_property
    def has_tokenizer(self) -> bool:
        return bool(self.ids and tokenizer_source(self.folder, self.model.vocabulary))

    @cached_property
    def text(self) -> TextInput:
        from .texts import read_text_input

        assert self.ids
        return read_text_input(self.ids, self.folder, self._config, self.model.vocabulary)

    def token_mark(self, mask: str) -> int:
        """Return the value, 1 or 0, that marks a real token in this mask."""
        if not (self.flags.mask_marks or marks_tokens(mask, self.ids)):
            raise InputError(
                f"a 1 in '{mask}' may mark a token, as in Keras, or padding, as in PyTorch; say "
                "which with --mask-marks tokens or --mask-marks padding"
            )
        return int(self.flags.mask_marks != "padding")

    # Outputs

    @cached_property
    def outputs(self) -> dict[str, Output]:
        found = {}
        for name, tensor in zip(self.model.output_names, self.model.graph.outputs, strict=True):
            metadata, info = self.model.output_metadata.get(name, PortMetadata()), tensor.info
            shape = tuple(n if isinstance(n, int) else None for n in info.shape or ())
            role = output_role(metadata.title, name)
            found[name] = Output(name, info, shape, role, self.graph.ending_of(tensor), metadata)
        return found

    def outputs_with(self, *roles: Role) -> list[Output]:
        return [output for output in self.outputs.values() if output.role in roles]

    @property
    def answers_questions(self) -> bool:
        """Return whether the model marks the start and the end of an answer within a text."""
        return all(map(self.outputs_with, (Role.SPAN_START, Role.SPAN_END)))

    def labels(self, output: str, classes: int | None = None) -> Labels | None:
        """Return the names of an output's classes. With a count, they must be that many."""

        def find() -> Labels | None:
            offers = [Labels(list(self.flags.labels), "--labels")] if self.flags.labels else None
            offers = offers or [configured_labels(self._config), packed_labels(self.model, output)]
            fitting = (x if classes is None else fitted_labels(x, classes) for x in offers)
            return next((one for one in fitting if one.names), None)

        return self._once(("labels", output, classes), find)

    def calibrator(self, output: str) -> Calibrator | None:
        stated = self.outputs[output].metadata.calibration if output in self.outputs else None
        return stated and self._once(("calibrator", output), lambda: Calibrator(stated))

    def scoring(self, name: str, classes: int) -> Scoring:
        """Say how an output's numbers become the scores that transformers or MediaPipe give."""
        output, config = self.outputs[name], self._config
        if calibrator := self.calibrator(name):
            return Scoring("calibration", METADATA, True, calibrator)
        if output.ending in ("softmax", "sigmoid"):
            return Scoring("none", GRAPH, True)
        if output.ending == "log softmax":
            return Scoring("softmax", GRAPH, True)
        usual = "softmax" if classes > 1 else "sigmoid"
        if self.head.endswith("Classification") or "id2label" in config.values:
            problem = "" if self.head == "AudioClassification" else config.get("problem_type", "")
            if problem == "regression":
                return Scoring("none", config.source, False)
            is_multiple = problem == "multi_label_classification"
            return Scoring("sigmoid" if is_multiple else usual, config.source, True)
        if output.role is Role.LOGITS or (output.ending == "linear" and classes > 1):
            return Scoring(usual, ASSUMED, True)
        return Scoring("none", ASSUMED, False)

    def sentence_modules(self, output: str, graph_pools: bool) -> SentenceModules:
        from .sentence_modules import read_sentence_modules

        return read_sentence_modules(self.folder, self.flags, output, graph_pools)

    @cached_property
    def alphabet(self) -> Alphabet:
        from .texts import read_alphabet

        return read_alphabet(self.folder)

    @cached_property
    def whisper(self) -> WhisperSettings:
        from .whisper import read_whisper

        return read_whisper(self.folder, self._config)

    # The whole

    @cached_property
    def main_input(self) -> str | None:
        """Return the input that a sample without a name goes to."""
        plain = (name for name in self.model.input_names if name not in self.roles)
        spectrogram = self.with_role(Role.SPECTROGRAM)
        return next(iter([*spectrogram, *plain, *self.model.input_names]), None)

    def kinds(self) -> list[str]:
        """List the kinds of sample, besides arrays, that the model is evidently made for."""
        name, kinds = self.main_input, ["text"] * self.has_tokenizer
        if name is None or name == self.ids:
            return kinds
        if (
            self.describes_sound
            or "sample_rate" in self.model.metadata
            or self.with_role(Role.RATE)
        ):
            return [*kinds, "sound"]
        from .images import image_layout

        shape = self.known(name) or ()
        is_planar = len(shape) == 4 and image_layout(
            self.inputs[name].info, shape, self.model.format
        )
        return [*kinds, "image"] if is_planar else kinds

    def input_facts(self, kind: str) -> Iterator[Fact]:
        name = self.main_input
        assert name
        if kind == "text":
            yield from self.text.facts()
        elif kind == "sound" and self.sound(name).takes_spectrogram and not self.log_mel:
            yield Fact(name, "sound", "a spectrogram, which nncli does not compute", GRAPH)
        elif kind == "sound":
            yield from self.sound(name).facts()
            for output, state in self.carried(name, ()).items():
                yield Fact(state, "carried from", output, GRAPH)
        elif layout := self.image(name).layout(self.known(name)):
            yield from self.image(name).facts(layout)

    def port_facts(self) -> Iterator[Fact]:
        for name, tensor in self.inputs.items():
            # Any lone integer input could take token ids, so only a tokenizer confirms that.
            if name in self.roles and (name != self.ids or self.has_tokenizer):
                yield Fact(name, "holds", self.roles[name].value, NAME)
            for free, size in zip(tensor.info.shape or (), self.shape(name) or (), strict=True):
                if free is not size:
                    yield Fact(name, f"size {free}", str(size), "the weights")
        if self.decoder or self.folder.is_encoder_decoder:
            from .generation import read_chat, read_generation

            yield from read_generation(self.folder, not self.decoder).facts
            if (chat := read_chat(self.folder)).template:
                yield Fact(None, "chat template", f"{len(chat.template)} characters", chat.source)


def card_with_files(
    model: Model, folder: ModelFolder, flags: Flags, tokenizer: Path | None, labels: Path | None
) -> ModelCard:
    """Build a card in which the user's tokenizer and label file outrank the model's own."""
    if tokenizer:
        folder.substitute("tokenizer.json", tokenizer)
    if labels:
        flags = replace(flags, labels=read_labels(labels))
    return ModelCard(model, folder, flags)
