"""Define `nncli quantize`, which writes a smaller model. `_quantization/` does the work."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from .._inputs import InputRequest
from .._model_folder import ModelFolder
from .._quantization import report
from .._quantization.goal import MICRO, Goal
from .._quantization.job import QuantizeJob
from .._writing.files import check_output, form_of, is_stream
from .._writing.terminal import note
from .._writing.text import print_report
from ..parsers import parse
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.loading.preparation import ParsedModel
from ..runtime.network import InputError
from .exits import CHECK_FAILED
from .headings import CommandWithHeadings
from .option_values import SHARE
from .options import (
    ANY_FILE,
    CardOptions,
    Loader,
    bundle,
    card_options,
    format_option,
    labels_option,
    loader_options,
    model_argument,
    preparing_options,
)

_PATH = click.Path(readable=False, path_type=Path)
_goal_options = bundle(
    "goal",
    Goal,
    click.option(
        "--max-error",
        type=SHARE,
        metavar="SHARE",
        help="The relative error to allow in each output, such as 5%.",
    ),
    click.option(
        "--max-drop",
        type=SHARE,
        metavar="SHARE",
        help="How far the task's own measure may fall, such as 1%: accuracy if the data has "
        "labels, or else the best class's agreement, the cosine, or a language model's KL "
        "divergence.",
    ),
    click.option(
        "--bits",
        type=click.Choice([8, 4]),
        help="About how many bits a weight may take. By default 8, or whatever a bound allows.",
    ),
    click.option(
        "--target",
        type=click.Choice([MICRO]),
        help="Use integers throughout, for the inputs and outputs too.",
    ),
)


@click.command(cls=CommandWithHeadings)
@model_argument
@click.option(
    "--output",
    "-o",
    required=True,
    type=_PATH,
    metavar="FILE",
    help="The new model. Its folder gets copies of the side files that it lacks.",
)
@click.option(
    "--data",
    type=ANY_FILE,
    multiple=True,
    metavar="[NAME=]FILE",
    help="Samples to calibrate and measure on: whatever `nncli run` takes as --input, or labelled "
    "data as for `nncli evaluate`. Repeatable.",
)
@_goal_options
@click.option(
    "--recipe",
    type=_PATH,
    metavar="FILE.json",
    help="Save each layer's mode here. If the file exists, apply its modes instead.",
)
@click.option(
    "--samples",
    type=click.IntRange(min=2),
    default=1000,
    show_default=True,
    metavar="N",
    help="The most samples to use. A quarter are held aside.",
)
@click.option(
    "--input",
    "-i",
    "files",
    type=ANY_FILE,
    multiple=True,
    metavar="NAME=FILE",
    help="Another input that is the same for all samples, such as sr=16000. Repeatable.",
)
@preparing_options
@labels_option
@card_options
@loader_options
@format_option
def quantize(
    model: str,
    output: Path,
    data: Sequence[str],
    goal: Goal,
    recipe: Path | None,
    samples: int,
    files: Sequence[str],
    described: CardOptions,
    loader: Loader,
    form: str,
) -> None:
    """Write a smaller and faster copy of a float model, within an error that you set.

    Each layer gets the mode that suits it, by its measured error against its bytes and time.
    Without a bound, the copy is about a quarter of the size. With one, it is the smallest and
    fastest that meets it, and the exit code is 1 if none does.
    """
    if is_stream(output):
        raise InputError(f"'{output}' must be a file, since others may be saved beside it")
    if recipe:
        form_of(recipe, [".json"])
    folder = ModelFolder(model)
    if folder.is_encoder_decoder:
        raise InputError(f"'{model}' has an encoder and a decoder; name one of its files at a time")
    request = loader.request(folder.model)
    parsed = ParsedModel(partial(parse, request), loader.options)
    check_output(output, [f".{parsed.model.format}"])
    network = LoadedNetwork(parsed, loader.options)
    # The start of a long text calibrates as well as any other.
    described = replace(described, flags=replace(described.flags, truncate=True))
    card, shared = described.card(network.model, folder), InputRequest(files)
    job = QuantizeJob(
        request, parsed, network, card, goal, data, shared, samples, output, recipe, note
    )
    document = job.run()
    print_report(document, form, report.show)
    if document["output"] is None:
        sys.exit(CHECK_FAILED)
