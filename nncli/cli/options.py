"""Define the options that several commands share.

Related options reach a command as one dataclass, which keeps its signature short.
"""

import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any, TypeAlias

import click

from .._api import options_for, request_for
from .._card import Flags, ModelCard, card_with_files
from .._inputs import InputRequest
from .._model_folder import ModelFolder
from .._reading import protect
from .._writing.terminal import note
from ..parsers import Request, parse
from ..runtime.loading.preparation import Parse
from ..runtime.network import InputError, Model, limits
from ..runtime.options import PRECISIONS, Options, Rounding
from . import option_values as values

Command: TypeAlias = Callable[..., None]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# The shell completes this as a file, but it may be something more, as NAME=FILE is.
ANY_FILE = click.Path(readable=False)
model_argument = click.argument("model", type=ANY_FILE)


@dataclass(frozen=True)
class Loader:
    """A loader has the options that say how a model is to be loaded."""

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

    def request(self, model: str | Path) -> Request:
        self.run_plugins()
        return request_for(model, self.signature)

    def parser(self, model: str | Path) -> Parse:
        return partial(parse, self.request(model))


def single_model(folder: ModelFolder) -> Path:
    """Return the file for a command that takes one, and say so if that leaves out a decoder."""
    if folder.is_encoder_decoder:
        note(f"This is the folder's encoder. For its decoder, name '{folder.model}'.")
    return folder.first_model


def _run_plugin(path: Path) -> None:
    protect([path])
    try:
        runpy.run_path(str(path), run_name="nncli_plugin")
    except Exception as error:  # It is the user's code, and may raise anything.
        raise InputError(f"the plugin '{path}' failed: {type(error).__name__}: {error}") from None


def bundle(keyword: str, kind: Any, *options: Callable[[Any], Any]) -> Callable[..., Command]:
    """Return a decorator that adds options, and hands them to the command as one dataclass."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def bundled(**arguments: Any) -> None:
            names = [field.name for field in fields(kind) if field.name in arguments]
            given = kind(**{name: arguments.pop(name) for name in names})
            command(**{keyword: given}, **arguments)

        return _together(*options)(bundled)

    return decorate


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_LOADING = (
    click.option(
        "--backend",
        "backends",
        type=values.BACKENDS,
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
        type=values.LIMIT,
        multiple=True,
        callback=values.enforce_limits,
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
    "exact leaves out the optimizations that change a result's last digits. int16 and bfloat16 "
    "multiply with fewer digits, which is faster on many processors.",
)

shape_option = click.option(
    "--shape",
    "shapes",
    type=values.SHAPE,
    multiple=True,
    metavar="[NAME=]SIZES",
    help="An input's shape, such as image=1,3,224,224. Repeatable.",
)
dim_option = click.option(
    "--dim",
    "dims",
    type=values.DIM,
    multiple=True,
    metavar="NAME=SIZE",
    help="A free size in every input, such as batch=4. Repeatable.",
)


@dataclass(frozen=True)
class CardOptions:
    """These are the options that describe a model and its data."""

    flags: Flags
    tokenizer: Path | None
    labels: Path | None

    def card(self, model: Model, folder: ModelFolder, has_decoder: bool = False) -> ModelCard:
        flags = replace(self.flags, has_decoder=has_decoder)
        return card_with_files(model, folder, flags, self.tokenizer, self.labels)


def card_options(command: Command) -> Command:
    """Hand a command all of its options that bear on the model card, as `described`."""

    @wraps(command)
    def bundled(**arguments: Any) -> None:
        tokenizer, labels = arguments.pop("tokenizer", None), arguments.pop("labels", None)
        names = [field.name for field in fields(Flags) if field.name in arguments]
        flags = Flags(
            **{name: arguments.pop(name) for name in names}, has_tokenizer=bool(tokenizer)
        )
        command(described=CardOptions(flags, tokenizer, labels), **arguments)

    return bundled


_INPUT = click.option(
    "--input",
    "-i",
    "files",
    type=ANY_FILE,
    multiple=True,
    metavar="[NAME=]FILE",
    help="An image, a sound, a video, an array (.npy, .npz, .pb, .json, .csv, .txt, .bin), a "
    "file of sentences, a folder of those, or numbers as in sr=16000. Repeatable. Without "
    "any, the model gets random data.",
)
_PREPARING = (
    shape_option,
    dim_option,
    click.option(
        "--stored-integers",
        is_flag=True,
        help="The numbers in a text, or an image's bytes, are a quantized input's stored integers.",
    ),
    click.option(
        "--mean",
        type=values.NUMBERS,
        metavar="M[,M,M]",
        help="Pixels become (pixel - mean) / std. They run from 0 to 255, or from 0 to 1 if the "
        "std is below 1.",
    ),
    click.option("--std", type=values.NUMBERS, metavar="S[,S,S]", help="See --mean."),
    click.option(
        "--rate",
        type=click.IntRange(1, 10**6),
        metavar="HZ",
        help="The sample rate that the model works at, if its files do not say.",
    ),
    click.option(
        "--tokenizer",
        type=click.Path(exists=True, path_type=Path),
        metavar="FILE",
        help="The tokenizer.json for text; by default, the one beside the model.",
    ),
    click.option("--truncate", is_flag=True, help="Cut a text that is too long for the model."),
    click.option(
        "--mask-marks",
        type=click.Choice(["tokens", "padding"]),
        help="What a 1 marks in a text's mask, where its name leaves that open.",
    ),
)
_SEED = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    metavar="N",
    help="The seed of random inputs.",
)
_INPUTS = _INPUT, *_PREPARING, _SEED
preparing_options = _together(*_PREPARING)

_TEXTS = (
    click.option(
        "--text",
        "texts",
        multiple=True,
        callback=values.texts_or_files,
        metavar="TEXT",
        help="A text to tokenize, a .txt file with one on each line, or a .tsv file of pairs. "
        "Repeatable.",
    ),
    click.option(
        "--pair",
        "pairs",
        multiple=True,
        callback=values.texts_or_files,
        metavar="TEXT",
        help="The second text, such as a passage to rank or a question's context, or a .txt file. "
        "Repeatable.",
    ),
)
input_options = bundle("request", InputRequest, *_INPUTS, *_TEXTS)
input_options_without_text = bundle("request", InputRequest, *_INPUTS)

labels_option = click.option(
    "--labels", type=FILE, help="Class names: one on each line, CSV or JSON."
)


class _TaskChoice(click.Choice):  # type: ignore[type-arg]
    """Listing the tasks imports them all, so this waits until --task or --help needs the list."""

    def __init__(self) -> None:
        self.case_sensitive = True

    @cached_property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from .._tasks import task_types

        return tuple(task_types())


answer_options = _together(
    click.option("--windows", is_flag=True, help="Run even a short sound piece by piece."),
    click.option(
        "--hop",
        type=click.IntRange(1, 2**31),
        metavar="N",
        help="The samples from one window's start to the next; by default, a window's length.",
    ),
    click.option(
        "--carry",
        multiple=True,
        metavar="OUTPUT=INPUT",
        help="A state that goes from one window to the next, if nncli does not find it. "
        "Repeatable.",
    ),
    click.option(
        "--pooling",
        type=click.Choice(["mean", "cls", "max", "lasttoken"]),
        help="How a text's tokens become one embedding; by default, as the model's files say.",
    ),
    click.option("--prompt", metavar="NAME", help="One of an embedding model's prompts, as query."),
    click.option(
        "--task",
        type=_TaskChoice(),
        help="What the model is for; by default, what its files and its outputs say.",
    ),
    click.option(
        "--language",
        metavar="CODE",
        help="The language that Whisper hears, such as fr or French; by default it is detected. "
        "For English from any language, add --task translate.",
    ),
    labels_option,
    click.option(
        "--top",
        type=click.IntRange(min=0),
        default=5,
        show_default=True,
        metavar="N",
        help="How many of a classifier's best classes to show.",
    ),
    click.option(
        "--min-score",
        type=click.FloatRange(0, 1),
        metavar="X",
        help="The score that a box, a pixel of a one-class mask, or a sound's window must reach; "
        "by default 0.5.",
    ),
)

variant_option = click.option(
    "--variant",
    metavar="NAME",
    help="Take a folder's files whose names end in this, such as quantized, q4 or fp16. By "
    "default the float ones are taken.",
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
