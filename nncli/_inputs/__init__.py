"""Turns the files and sizes that a user names into a model's inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..runtime.execution.feeds import contradictions
from ..runtime.generation.ports import ports_if_decoder
from ..runtime.network import InputError, Model, Tensor
from .arrays import check_size, to_array, to_type
from .assignment import Ports
from .contents import Encoded
from .names import find_input, type_name
from .sizes import Sizes

if TYPE_CHECKING:
    from .images import Picture

Say: TypeAlias = Callable[[str], None]

_RATE_INPUTS = {"sr", "sample_rate", "sampling_rate"}


@dataclass(frozen=True)
class InputRequest:
    """Each file is `[NAME=]FILE`. A shape's name may be empty if the model has one input."""

    files: Sequence[str] = ()
    shapes: Sequence[tuple[str, tuple[int, ...]]] = ()
    dims: Sequence[tuple[str, int]] = ()
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    seed: int = 0


@dataclass
class Inputs:
    feeds: dict[str, Any] = field(default_factory=dict)
    # The file of each input that is not random.
    files: dict[str, Path] = field(default_factory=dict)
    # Whether nncli chose a size that the model leaves free.
    guessed: bool = False
    # The first input that is an image.
    picture: "Picture | None" = None

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "dtype": type_name(np.asarray(value).dtype),
                "shape": np.shape(value),
                "file": str(self.files[name]) if name in self.files else None,
            }
            for name, value in self.feeds.items()
        ]

    @contextmanager
    def explaining_guesses(self) -> Iterator[None]:
        """If a run fails, the cause may be what nncli chose and not what the user gave."""
        try:
            yield
        except InputError as error:
            if self.guessed:
                hint = "nncli chose the free sizes; set them with --shape or --dim."
            elif len(self.files) < len(self.feeds):
                hint = "Random data may not suit this model; give real data with --input."
            else:
                raise
            raise InputError(f"{error}\n{hint}") from None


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
    tensors = dict(zip(model.input_names, model.network.inputs, strict=True))
    tensors |= {name: Tensor(info, name) for name, info in model.overridable.items()}
    sizes = Sizes(model, request.shapes, request.dims)
    sources = input_ports(model).assign(request.files, say)
    inputs = Inputs(files={name: path for name, (path, _) in sources.items()})
    feeds = inputs.feeds
    # Arrays come first, since their sizes hold for the other files and the random data too.
    for name in sorted(sources, key=lambda name: not isinstance(sources[name][1], np.ndarray)):
        (path, content), info = sources[name], tensors[name].info
        if isinstance(content, Encoded) and content.kind == "image":
            from .images import read_image

            array, picture, steps = read_image(
                path, content.data, model, name, sizes, request.mean, request.std
            )
            inputs.picture = inputs.picture or picture
        elif isinstance(content, Encoded) and content.kind == "sound":
            from .sounds import read_sound

            needed = model.metadata.get("sample_rate")
            array, rate, steps = read_sound(path, content.data, info, sizes.known(name), needed)
            for port in (tensors.keys() & _RATE_INPUTS) - sources.keys():
                shape, taken = sizes.complete(port)[0], tensors[port].info
                check_size(f"the input '{port}'", shape, np.dtype(np.int64))
                feeds[port], _ = to_type(path, np.full(shape, rate), taken)
                steps.append(f"gave the rate to '{port}'")
        else:
            array, steps = to_array(path, content, info, sizes.known(name))
        feeds[name], converted = to_type(path, array, info)
        sizes.learn(name, array.shape)
        if steps or converted:
            say(f"Input '{name}': {'; '.join(steps + converted)}.")
    if (request.mean or request.std) and not inputs.picture:
        raise InputError("--mean and --std apply to images, and no --input is one")
    settled = {*feeds, *model.defaults, *model.overridable}
    missing = {name: tensor for name, tensor in tensors.items() if name not in settled}
    for name in model.defaults.keys() & {find_input(model, name) for name, _ in request.shapes}:
        missing[name] = tensors[name]
    if (ports := ports_if_decoder(model)) and ports.ids in {*missing, *feeds}:
        from .decoders import companions

        drawn = {ports.ids: missing.pop(ports.ids)} if ports.ids in missing else {}
        feeds |= _random_feeds(model, drawn, sizes, request.seed, bool(feeds), say)
        ids = feeds[ports.ids]
        if ids.ndim == 2 and (made := companions(model, ports, ids, sizes, missing)):
            say("This is a language model: its cache starts from nothing, and no token is masked.")
            feeds |= made
            missing = {name: tensor for name, tensor in missing.items() if name not in made}
    feeds = _random_feeds(model, missing, sizes, request.seed, bool(feeds), say) | feeds
    inputs.feeds = {name: feeds[name] for name in tensors if name in feeds}
    inputs.guessed = sizes.guessed
    for contradiction in contradictions(model, inputs.feeds):
        say(f"Warning: {contradiction}. The results may mean nothing.")
    return inputs


def _random_feeds(
    model: Model, tensors: dict[str, Tensor], sizes: Sizes, seed: int, beside_files: bool, say: Say
) -> dict[str, Any]:
    if not tensors:
        return {}
    from .random_data import RandomData

    data = RandomData(model.network, seed, beside_files)
    feeds: dict[str, Any] = {}
    lines = [f"No file was given for these inputs, so they get random data (seed {seed}):"]
    for name, tensor in tensors.items():
        shape, chosen = sizes.complete(name)
        check_size(f"the input '{name}'", shape, tensor.dtype)
        array, contents = data.draw(name, tensor, shape)
        feeds[name] = [array] if tensor.info.sequence else array
        choices = f"; chose {', '.join(chosen)}" if chosen else ""
        lines.append(f"  '{name}' {type_name(array.dtype)}{list(shape)}: {contents}{choices}")
    say("\n".join(lines))
    return feeds
