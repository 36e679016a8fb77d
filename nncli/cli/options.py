"""The options that several commands share."""

import os
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial, wraps
from math import isfinite
from pathlib import Path
from typing import Any, TypeAlias

import click

from .._api import options_for, request_for
from .._inputs import InputRequest
from .._inputs.contents import lines_of, read_bytes
from .._writing.terminal import note
from ..parsers import Request, parse
from ..runtime import backends
from ..runtime.loading.preparation import Parse
from ..runtime.network import InputError, limits
from ..runtime.options import PRECISIONS, Options, Rounding

Command: TypeAlias = Callable[..., None]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# Text that the shell completes as a file, and that may be something more, as NAME=FILE is.
ANY_FILE = click.Path(readable=False)
model_argument = click.argument("model", type=ANY_FILE)


@dataclass(frozen=True)
class Loader:
    """How a model is to be loaded."""

    backends: tuple[str, ...]
    device: str | None
    threads: int | None
    rounding: str
    signature: str | None
    plugins: tuple[Path, ...]
    limits: dict[str, int]
    precision: str

    @property
    def options(self) -> Options:
        choices = self.threads, self.backends, self.rounding, self.device, self.limits
        return options_for(*choices, self.precision)

    def run_plugins(self) -> None:
        for plugin in self.plugins:
            _run_plugin(plugin)

    def request(self, model: str) -> Request:
        self.run_plugins()
        return request_for(model, self.signature)

    def parser(self, model: str) -> Parse:
        return partial(parse, self.request(model))


def _run_plugin(path: Path) -> None:
    try:
        runpy.run_path(str(path), run_name="nncli_plugin")
    except Exception as error:  # it is the user's code, and may raise anything
        raise InputError(f"the plugin '{path}' failed: {type(error).__name__}: {error}") from None


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    """Text that `parse` converts, raising ValueError if it is not like `example`."""

    name = "text"

    def __init__(self, parse: Callable[[str], Any], example: str) -> None:
        self._parse = parse
        self._example = example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError:
            self.fail(f"expected {self._example}, but got {value!r}", param, ctx)


def _backends(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not (set(names) <= set(backends.NAMES) or set(names) <= set(backends.installed())):
        raise ValueError(text)
    return names


def _size(text: str) -> int:
    if not 0 <= int(text) < 2**31:
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    sizes = sizes.strip("[]() ").replace("x", ",")
    return name, tuple(map(_size, sizes.split(","))) if sizes else ()


def _dim(text: str) -> tuple[str, int]:
    name, size = text.rsplit("=", 1)
    return name, _size(size)


def _limit(text: str) -> tuple[str, int]:
    name, number = text.split("=")
    power = "KMGT".find(number[-1:].upper()) + 1
    return name.replace("-", "_"), int(number[:-1] if power else number) * 1024**power


def _enforce(ctx: click.Context, _: object, pairs: Sequence[tuple[str, int]]) -> dict[str, int]:
    """For the whole command, which also makes inputs and reads labels."""
    ctx.with_resource(limits.enforcing(limits.limits_from(dict(pairs))))
    return dict(pairs)


def _numbers(text: str) -> tuple[float, ...]:
    numbers = tuple(map(float, text.split(",")))
    if not all(map(isfinite, numbers)):
        raise ValueError(text)
    return numbers


def _texts(ctx: click.Context, _: object, given: Sequence[str]) -> list[str]:
    texts = []
    for text in given:
        if text.lower().endswith(".txt") and os.path.isfile(text) and not ctx.resilient_parsing:
            note(f"Each line of '{text}' is a text.")
            texts += lines_of(Path(text), read_bytes(Path(text)))
        else:
            texts.append(text)
    return texts


def _share(text: str) -> float:
    """A bare 10 could be 10% or ten times."""
    number = text.strip().removesuffix("%")
    is_percent, value = number != text.strip(), float(number.replace(",", "."))
    if not (isfinite(value) and value >= 0 and (is_percent or value <= 1)):
        raise ValueError(text)
    return float(f"{value:f}e-2") if is_percent else value  # dividing would round twice


SHARE = _Parsed(_share, "a percentage as in 10%, or a share from 0 to 1")


def bundle(keyword: str, kind: Any, *options: Callable[[Any], Any]) -> Callable[..., Command]:
    """A decorator that adds options, and hands them to the command as one dataclass."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def bundled(**arguments: Any) -> None:
            names = [field.name for field in fields(kind) if field.name in arguments]
            given = kind(**{name: arguments.pop(name) for name in names})
            command(**{keyword: given}, **arguments)

        decorated: Command = bundled
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


_LOADING = (
    click.option(
        "--backend",
        "backends",
        type=_Parsed(
            _backends, f"a list of {', '.join(backends.NAMES)} or others in `nncli backends`"
        ),
        default=",".join(Options.backends),
        show_default=True,
        metavar="NAMES",
        help="Each layer runs on the first of these that supports it.",
    ),
    click.option(
        "--device",
        metavar="INDEX|NAME",
        help="The opencl backend's device, from `nncli backends`; by default, the first.",
    ),
    click.option(
        "--threads",
        type=click.IntRange(min=1),
        metavar="N",
        help="Threads to use; by default NNCLI_THREADS, or one for each usable processor.",
    ),
    click.option(
        "--rounding",
        type=click.Choice([member.value for member in Rounding]),
        default=Options.rounding.value,
        show_default=True,
        help="How quantized layers round. tflite-micro is a microcontroller's arithmetic.",
    ),
    click.option("--signature", metavar="NAME", help="The TFLite signature to use."),
    click.option(
        "--plugin",
        "plugins",
        type=FILE,
        multiple=True,
        metavar="FILE.py",
        help="Python code to run first, which calls nncli.register_operator. Repeatable.",
    ),
    click.option(
        "--limit",
        "limits",
        type=_Parsed(_limit, "a name and a number as in tensor_bytes=8G"),
        multiple=True,
        callback=_enforce,
        metavar="NAME=N",
        help=f"Change what a model may ask for: {', '.join(limits.NAMES)}. Repeatable.",
    ),
)


def loader_options_with(precisions: Sequence[str], explanation: str) -> Callable[..., Command]:
    choice = click.Choice(precisions)
    precision = click.option(
        "--precision", type=choice, default=precisions[0], show_default=True, help=explanation
    )
    return bundle("loader", Loader, *_LOADING, precision)


loader_options = loader_options_with(
    PRECISIONS,
    "exact leaves out the optimizations that change a result's last digits. bfloat16 multiplies "
    "with fewer digits, which is faster on some processors.",
)

_NUMBERS = _Parsed(_numbers, "one number, or one for each channel as in 123.7,116.3,103.5")

shape_option = click.option(
    "--shape",
    "shapes",
    type=_Parsed(_shape, "sizes as in image=1,3,224,224"),
    multiple=True,
    metavar="[NAME=]SIZES",
    help="An input's shape, such as image=1,3,224,224. Repeatable.",
)
dim_option = click.option(
    "--dim",
    "dims",
    type=_Parsed(_dim, "a name and a size as in batch=4"),
    multiple=True,
    metavar="NAME=SIZE",
    help="A free size in every input, such as batch=4. Repeatable.",
)

_INPUTS = (
    click.option(
        "--input",
        "-i",
        "files",
        type=ANY_FILE,
        multiple=True,
        metavar="[NAME=]FILE",
        help="An image, a sound, an array (.npy, .npz, .pb, .json, .csv, .txt, .bin), a file of "
        "sentences, a folder of those, or numbers as in sr=16000. Repeatable. Other inputs get "
        "random data.",
    ),
    shape_option,
    dim_option,
    click.option(
        "--mean",
        type=_NUMBERS,
        metavar="M[,M,M]",
        help="Pixels, from 0 to 255, become (pixel - mean) / std.",
    ),
    click.option("--std", type=_NUMBERS, metavar="S[,S,S]", help="See --mean."),
    click.option(
        "--rate",
        type=click.IntRange(1, 10**6),
        metavar="HZ",
        help="The sample rate that the model works at, if its file does not say.",
    ),
    click.option(
        "--tokenizer",
        type=click.Path(exists=True, path_type=Path),
        metavar="FILE",
        help="The tokenizer.json for text; by default, the one beside the model.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(min=0),
        default=0,
        show_default=True,
        metavar="N",
        help="The seed of random inputs.",
    ),
)

_TEXT = click.option(
    "--text",
    "texts",
    multiple=True,
    callback=_texts,
    metavar="TEXT",
    help="A text to tokenize, or a .txt file with one on each line. Repeatable.",
)
input_options = bundle("request", InputRequest, *_INPUTS, _TEXT)
input_options_without_text = bundle("request", InputRequest, *_INPUTS)

labels_option = click.option(
    "--labels", type=FILE, help="Class names: one on each line, CSV or JSON."
)

cache_option = click.option(
    "--cache",
    type=click.Path(readable=False),
    metavar="DIR",
    help="The folder that keeps loaded networks, so that the next load is quick. By default it is "
    "NNCLI_CACHE, or there is none.",
)

format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json"]),
    default="table",
    show_default=True,
    help="How to print the results.",
)
