"""Make the arrays for one run from a sample, or from a batch of texts.

The given data comes first, because it settles the free sizes. Inputs that follow from it, such as
masks and states, are then filled in, and random data comes last.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._card import ASSUMED, Fact, ModelCard, Role
from ..runtime.execution.feeds import contradicts
from ..runtime.network import INT64, Array, InputError
from ..runtime.network.shapes import show
from .arrays import check_size, to_array, to_type
from .contents import Drawn, Encoded, Picture, Say
from .inputs import Fitted, Inputs
from .names import type_name
from .samples import Sample
from .sounds import Sound, fit_sound
from .tokens import Tokens, batch_of


@np.errstate(all="ignore")  # A file may hold any number; `to_type` refuses those that do not fit.
def inputs_for(card: ModelCard, samples: Sequence[Sample], say: Say) -> Inputs:
    """Make one run's inputs. Only texts come several at a time, with the first's other inputs."""
    feeder = _Feeder(card, say)
    feeder.add_given(samples)
    feeder.add_missing(samples[0])
    return feeder.finish()


class _Feeder:
    def __init__(self, card: ModelCard, say: Say) -> None:
        self._card, self._say, self._sizes = card, say, card.sizes()
        self._inputs = Inputs()
        self._carried: dict[str, str] = {}

    def add_given(self, samples: Sequence[Sample]) -> None:
        card, inputs, sources = self._card, self._inputs, samples[0].sources
        # Arrays come first, since their sizes hold for the other files too.
        for name in sorted(sources, key=lambda name: type(sources[name].content) is not np.ndarray):
            path, content = sources[name]
            if isinstance(content, Picture):
                from .images import fit_picture

                fitted, view = fit_picture(path, content, card, name, self._sizes)
                inputs.view = inputs.view or view
                self._add(name, path, fitted)
            elif isinstance(content, Sound):
                self._add_sound(name, path, content, samples[0])
            elif isinstance(content, Fitted):
                self._add(name, path, content)
            elif isinstance(content, Tokens):
                self._add_texts(name, path, samples)
            elif not isinstance(content, Drawn):
                array, steps = to_array(
                    path, content, card.inputs[name].info, self._sizes.known(name)
                )
                # Text does not tell 20 from 20.0, so its numbers are real values.
                is_raw = isinstance(content, Encoded) and content.kind == "raw"
                is_real = None if is_raw or isinstance(content, np.ndarray) else True
                self._add(
                    name, path, Fitted(array, steps), not card.flags.stored_integers and is_real
                )
        self._refuse_idle_flags()

    def _refuse_idle_flags(self) -> None:
        flags, inputs = self._card.flags, self._inputs
        if (flags.mean or flags.std) and not inputs.view:
            raise InputError("--mean and --std apply to images, and no --input is one")
        if (flags.windows or flags.hop or flags.carry) and not inputs.rate:
            raise InputError("--windows, --hop and --carry apply to a sound, and no --input is one")
        if flags.language and not (flags.has_decoder and self._card.log_mel):
            raise InputError("--language applies only to transcribing with Whisper")
        if (flags.has_tokenizer or flags.prompt) and not inputs.spans:
            raise InputError("--tokenizer and --prompt need --text, or an --input that has texts")

    def _add(self, name: str, path: Path, fitted: Fitted, is_real: bool | None = None) -> None:
        inputs, info = self._inputs, self._card.inputs[name].info
        inputs.feeds[name], converted = to_type(path, fitted.values, info, is_real)
        inputs.files[name] = path
        inputs.facts += fitted.facts
        self._sizes.learn(name, fitted.values.shape)
        if is_real and converted and fitted.values.dtype.kind in "iu":
            converted.append("if the file holds stored integers, add --stored-integers")
        if steps := fitted.steps + converted:
            self._say(f"Input '{name}': {'; '.join(steps)}.")

    def _add_texts(self, name: str, path: Path, samples: Sequence[Sample]) -> None:
        arrays, self._inputs.spans = batch_of(self._card, [one.content for one in samples])
        others = [other for other in arrays if other not in samples[0].sources]
        steps = [f"tokenized the text ({self._card.text.source})"]
        steps += [f"filled {', '.join(map(repr, others))}"] * bool(others)
        self._add(name, path, Fitted(arrays[name], steps))
        for other in others:
            self._add(other, path, Fitted(arrays[other], []))

    def _add_sound(self, name: str, path: Path, sound: Sound, sample: Sample) -> None:
        card = self._card
        fitted = fit_sound(path, sound, card.sound(name), self._sizes.known(name))
        self._add(name, path, fitted)
        self._inputs.rate, self._carried = sound.rate, sound.carried
        for port in set(card.with_role(Role.RATE)) - sample.sources.keys():
            self._fill(port, sound.rate)
        for port in set(card.with_role(Role.ATTENTION_MASK)) - sample.sources.keys():
            if len(card.known(port) or ()) == fitted.values.ndim == 2:
                is_sound = np.indices(fitted.values.shape)[1] < len(sound.window.samples)
                self._add(port, path, Fitted(is_sound == bool(card.token_mark(port)), []))

    def _fill(self, name: str, values: Array | int) -> None:
        """Give an input a real value throughout, or the same row of values in each row."""
        shape, info = self._sizes.complete(name)[0], self._card.inputs[name].info
        check_size(f"the input '{name}'", shape, INT64)
        array = np.broadcast_to(values, shape).copy()
        self._inputs.feeds[name], _ = to_type(Path(name), array, info, is_real=True)

    def add_missing(self, sample: Sample) -> None:
        """Fill the inputs that were given no data.

        Random data is for a run without any real input, and for inputs that ask for it.
        """
        card, model, feeds = self._card, self._card.model, self._inputs.feeds
        drawn = [
            name for name, source in sample.sources.items() if isinstance(source.content, Drawn)
        ]
        optional = {name for name in model.defaults if not self._sizes.has_shape(name)}
        missing = [name for name in model.input_names if name not in optional and name not in feeds]
        is_real, decoder = bool(feeds), card.decoder
        if decoder and (not is_real or decoder.ids in drawn):
            self._draw([decoder.ids])
        if decoder and np.ndim(feeds.get(decoder.ids, 0)) == 2:
            from .decoders import companions

            rest = [name for name in missing if name not in feeds]
            if made := companions(model, decoder, feeds[decoder.ids], self._sizes, rest):
                self._say(
                    "This is a language model: its cache starts empty, and no token is masked."
                )
                feeds |= made
        self._draw(drawn if is_real else [*missing, *drawn])
        if forgotten := [name for name in missing if name not in feeds and not self._derive(name)]:
            listed = ", ".join(f"'{name}' {card.inputs[name].info}" for name in forgotten)
            raise InputError(
                f"the model also needs {listed}. Give --input {forgotten[0]}=FILE, or its numbers "
                f"as in {forgotten[0]}=1,1, or ask for {forgotten[0]}=random"
            )

    def _derive(self, name: str) -> bool:
        """Fill an input whose value follows from the others, and return whether it is one."""
        card, role = self._card, self._card.roles.get(name)
        has_ids = card.ids in self._inputs.feeds
        if (
            role is Role.STATE
            or name in self._carried.values()
            or (has_ids and role is Role.SEGMENTS)
        ):
            self._fill(name, 0)
            value = "zeros"
        elif role is Role.PIXEL_MASK or (has_ids and role is Role.ATTENTION_MASK):
            self._fill(name, card.token_mark(name))
            value = "nothing is masked"
        elif has_ids and role is Role.POSITIONS and (shape := self._sizes.complete(name)[0]):
            self._fill(name, np.arange(shape[-1]))
            value = "counting up from 0"
        else:
            return False
        self._inputs.facts.append(Fact(name, "values", value, ASSUMED))
        return True

    def _draw(self, names: list[str]) -> None:
        feeds, card = self._inputs.feeds, self._card
        if not (names := [name for name in dict.fromkeys(names) if name not in feeds]):
            return
        from .random_data import RandomData

        data, self._inputs.is_random = RandomData(card), True
        lines = [
            f"No file was given for these inputs, so they get random data (seed {card.flags.seed}):"
        ]
        for name in names:
            tensor, (shape, chosen) = card.inputs[name], self._sizes.complete(name)
            check_size(f"the input '{name}'", shape, tensor.dtype)
            array, contents = data.draw(name, shape)
            feeds[name] = [array] if tensor.info.sequence else array
            choices = f"; chose {', '.join(chosen)}" if chosen else ""
            lines.append(f"  '{name}' {type_name(array.dtype)}{list(shape)}: {contents}{choices}")
        self._say("\n".join(lines))

    def finish(self) -> Inputs:
        card, inputs = self._card, self._inputs
        inputs.feeds = {name: inputs.feeds[name] for name in card.inputs if name in inputs.feeds}
        inputs.is_guessed = self._sizes.guessed
        for name, value in inputs.feeds.items():
            info = card.inputs[name].info
            if not (isinstance(value, np.ndarray) and contradicts(value, info)):
                continue
            given, declared = show(value.shape), show(info.shape)
            problem = f"the input '{name}' is {given} where the model declares {declared}"
            if card.flags.strict and not self._sizes.has_shape(name):
                sizes = ",".join(map(str, value.shape))
                raise InputError(f"{problem}. To try it all the same, add --shape {name}={sizes}")
            self._say(f"Warning: {problem}. The results may mean nothing.")
        return inputs
