"""Reads what the user gave for a model's inputs, and fills in the rest."""

from pathlib import Path

import numpy as np

from ..runtime.execution.feeds import contradictions
from ..runtime.generation.ports import ports_if_decoder
from ..runtime.network import STRING, Array, InputError, Model, Tensor
from .arrays import check_size, to_array, to_type
from .assignment import Ports
from .contents import Content, Encoded, decode, is_prose, lines_of
from .gathered import Inputs
from .names import RATE_INPUTS, find_input, text_ports, type_name
from .request import InputRequest, Say
from .sizes import Sizes
from .tokenizer import NEEDS_TOKENIZER, checked_text

_TYPED_TEXT = Path("--text")


def input_ports(model: Model) -> Ports:
    by_name_only = {name: name for name in model.overridable}
    shapes = [tensor.info.shape for tensor in model.network.inputs]
    columns = [
        name
        for name, shape in zip(model.input_names, shapes, strict=True)
        if len(shapes) > 1 and shape and shape[1:] in ((1,), ())
    ]
    return Ports("input", model.input_names, model.input_aliases | by_name_only, columns)


@np.errstate(all="ignore")  # a file may hold any number; `to_type` refuses those that do not fit
def gather_inputs(model: Model, request: InputRequest, say: Say) -> Inputs:
    gatherer = _Gatherer(model, request, say)
    gatherer.read_all()
    gatherer.fill_in()
    for contradiction in contradictions(model, gatherer.inputs.feeds):
        say(f"Warning: {contradiction}. The results may mean nothing.")
    return gatherer.inputs


class _Gatherer:
    def __init__(self, model: Model, request: InputRequest, say: Say) -> None:
        self._model, self._request, self._say = model, request, say
        self._tensors = dict(zip(model.input_names, model.network.inputs, strict=True))
        self._tensors |= {name: Tensor(info, name) for name, info in model.overridable.items()}
        self._sizes = Sizes(model, request.shapes, request.dims)
        self.inputs = Inputs()

    def read_all(self) -> None:
        request, inputs, ports = self._request, self.inputs, input_ports(self._model)
        sources = ports.assign(request.files, self._say)
        inputs.files = {name: path for name, (path, _) in sources.items()}

        def order(name: str) -> tuple[bool, bool]:
            """Arrays' sizes hold for the other files too, and a rate holds for a sound."""
            return not isinstance(sources[name][1], np.ndarray), name not in RATE_INPUTS

        for name in sorted(sources, key=order):
            self._read(name, *sources[name])
        if request.texts:
            self._read_texts(_TYPED_TEXT, list(map(checked_text, request.texts)))
        if (request.mean or request.std) and not inputs.picture:
            raise InputError("--mean and --std apply to images, and no --input is one")
        if request.windowing and not inputs.windows:
            raise InputError("--windows applies to a sound, and no --input is one")
        if request.tokenizer and not inputs.texts:
            raise InputError("--tokenizer needs --text, or an --input with a text on each line")

    def _read(self, name: str, path: Path, content: Content) -> None:
        info, request = self._tensors[name].info, self._request
        if isinstance(content, Encoded) and content.kind == "image":
            from .images import read_image

            array, picture, steps = read_image(
                path, content.data, self._model, name, self._sizes, request.mean, request.std
            )
            self.inputs.picture = self.inputs.picture or picture
            self._feed(name, path, array, steps)
        elif isinstance(content, Encoded) and content.kind == "sound":
            self._read_sound(name, path, content.data)
        elif isinstance(content, Encoded) and self._are_sentences(name, path, content):
            self._read_texts(path, lines_of(path, content.data))
        else:
            self._feed(name, path, *to_array(path, content, info, self._sizes.known(name)))

    def _feed(self, name: str, path: Path, array: Array, steps: list[str]) -> None:
        self.inputs.feeds[name], converted = to_type(path, array, self._tensors[name].info)
        self._sizes.learn(name, array.shape)
        if steps or converted:
            self._say(f"Input '{name}': {'; '.join(steps + converted)}.")

    def _are_sentences(self, name: str, path: Path, content: Encoded) -> bool:
        """A file for the token ids may hold those, or the text that they are to come from."""
        ports = text_ports(self._model)
        if content.kind != "text" or ports is None or name not in (ports.ids, *ports.others):
            return False
        request = self._request
        if not is_prose(decode(path, content.data)):
            return bool(request.tokenizer and not request.texts and name == ports.ids)
        if request.tokenizer or (request.folder and request.folder.file("tokenizer.json")):
            return True
        try:  # a few numbers may lie under a long title
            to_array(path, content, self._tensors[name].info, self._sizes.known(name))
        except InputError as error:
            raise InputError(f"{error}\nIf it holds sentences: {NEEDS_TOKENIZER}.") from None
        return False

    def _read_texts(self, path: Path, texts: list[str]) -> None:
        from .texts import encode_texts

        inputs, feeds = self.inputs, self.inputs.feeds
        encoded = encode_texts(texts, self._model, self._request, self._sizes, self._say)
        given = {name for name, file in inputs.files.items() if file != path}
        if encoded.port in given:
            raise InputError(f"the input '{encoded.port}' is given twice: as text, and by --input")
        for batch in encoded.batches:
            for name in batch.keys() & given:
                del batch[name]
        for name, array in encoded.batches[0].items():
            feeds[name], inputs.files[name] = array, path
            self._sizes.learn(name, array.shape)
        inputs.texts = encoded if feeds[encoded.port].dtype != STRING else None

    def _read_sound(self, name: str, path: Path, contents: bytes) -> None:
        from . import sounds

        inputs, request, info = self.inputs, self._request, self._tensors[name].info
        sound, steps = sounds.read_sound(path, contents, self._model, request.rate, inputs.feeds)
        inputs.rate, layout = sound.rate, sounds.layout_of(path, info, self._sizes.known(name))
        if request.windowing:
            from .windows import cut_into_windows

            if inputs.windows:
                raise InputError("--windows takes one sound, and there are several")
            inputs.windows, told = cut_into_windows(
                sound, layout, self._model, name, request.windowing, inputs.files
            )
            array, steps = next(iter(inputs.windows)).array, steps + told
        else:
            array, fitted = layout.fit(sound.samples)
            steps += fitted
        for port in (self._tensors.keys() & RATE_INPUTS) - inputs.files.keys():
            shape, taken = self._sizes.complete(port)[0], self._tensors[port].info
            check_size(f"the input '{port}'", shape, np.dtype(np.int64))
            inputs.feeds[port], _ = to_type(path, np.full(shape, sound.rate), taken)
            steps.append(f"gave the rate to '{port}'")
        self._feed(name, path, array, steps)
        if not inputs.windows and (warning := sounds.needs_windows(sound, layout, self._model)):
            self._say(f"Warning: {warning}. `nncli run --windows` runs all of it, piece by piece.")

    def fill_in(self) -> None:
        """The inputs that the user gave nothing for."""
        model, sizes, feeds = self._model, self._sizes, self.inputs.feeds
        settled = {*feeds, *model.defaults, *model.overridable}
        shaped = {find_input(model, name) for name, _ in self._request.shapes}
        settled -= model.defaults.keys() & shaped
        missing = [name for name in self._tensors if name not in settled and name not in feeds]
        if windows := self.inputs.windows:
            for name in set(missing) & set(windows.carried.values()):
                feeds[name] = _zeros(name, self._tensors[name], sizes.complete(name)[0])
        if (ports := ports_if_decoder(model)) and ports.ids in {*missing, *feeds}:
            from .decoders import companions

            self._draw([ports.ids])
            ids, missing = feeds[ports.ids], [name for name in missing if name not in feeds]
            if ids.ndim == 2 and (made := companions(model, ports, ids, sizes, missing)):
                self._say(
                    "This is a language model: its cache starts from nothing, and no token is "
                    "masked."
                )
                feeds |= made
        self._draw(missing)
        self.inputs.feeds = {name: feeds[name] for name in self._tensors if name in feeds}
        self.inputs.guessed = sizes.guessed

    def _draw(self, names: list[str]) -> None:
        feeds, seed = self.inputs.feeds, self._request.seed
        if not (names := [name for name in names if name not in feeds]):
            return
        from .random_data import RandomData

        data = RandomData(self._model.network, seed, beside_files=bool(feeds))
        lines = [f"No file was given for these inputs, so they get random data (seed {seed}):"]
        for name in names:
            tensor, (shape, chosen) = self._tensors[name], self._sizes.complete(name)
            check_size(f"the input '{name}'", shape, tensor.dtype)
            array, contents = data.draw(name, tensor, shape)
            feeds[name] = [array] if tensor.info.sequence else array
            choices = f"; chose {', '.join(chosen)}" if chosen else ""
            lines.append(f"  '{name}' {type_name(array.dtype)}{list(shape)}: {contents}{choices}")
        self._say("\n".join(lines))


def _zeros(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Array:
    check_size(f"the input '{name}'", shape, tensor.dtype)
    if tensor.quantization:
        return tensor.quantization.encode(np.zeros(shape, np.float32), tensor.dtype)
    return np.zeros(shape, tensor.dtype)
