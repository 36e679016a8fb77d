"""Define `nncli evaluate`, which measures classifiers' accuracy. `_evaluation/` does the work."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._evaluation import report
from .._evaluation.classifier import Classifier
from .._evaluation.data import Columns, read_data
from .._evaluation.evaluation import Evaluation
from .._inputs import InputRequest
from .._model_folder import ModelFolder
from .._running.engines import Watching, WatchingEngine
from .._writing.files import is_stdout
from .._writing.row_files import RowFile
from .._writing.terminal import note
from .._writing.text import Document, print_report
from .cluster_options import cluster_options, resume_option
from .exits import CHECK_FAILED, UNUSABLE
from .headings import CommandWithHeadings
from .option_values import SHARE
from .options import (
    ANY_FILE,
    CardOptions,
    Loader,
    cache_option,
    card_options,
    format_option,
    input_options_without_text,
    labels_option,
    loader_options,
)
from .output_files import OutputFile

if TYPE_CHECKING:
    from .._cluster import Cluster


@click.command(cls=CommandWithHeadings)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=ANY_FILE)
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="FOLDER|FILE.csv",
    help="A folder with a subfolder for each class, or a CSV of files or texts with their labels.",
)
@click.option("--data-column", metavar="HEADING", help="The CSV's column of files or texts.")
@click.option("--pair-column", metavar="HEADING", help="The CSV's column of second texts.")
@click.option("--label-column", metavar="HEADING", help="The CSV's column of labels.")
@click.option("--scores", metavar="OUTPUT", help="The output to rank, if several could be scores.")
@click.option(
    "--min-accuracy",
    type=SHARE,
    metavar="SHARE",
    help="Fail if a model's top-1 accuracy is below this, such as 95%.",
)
@click.option(
    "--output",
    "-o",
    type=OutputFile(".jsonl"),
    metavar="FILE.jsonl",
    help="Save a row for each item, with what each model takes it for.",
)
@resume_option
@input_options_without_text
@labels_option
@card_options
@loader_options
@cluster_options
@cache_option
@format_option
def evaluate(
    models: Sequence[str],
    data: Path,
    data_column: str | None,
    label_column: str | None,
    pair_column: str | None,
    min_accuracy: float | None,
    output: Path | None,
    resume: bool,
    request: InputRequest,
    described: CardOptions,
    loader: Loader,
    cluster: "Cluster | None",
    cache: str | None,
    form: str,
) -> None:
    """Measure classifiers' accuracy on labelled data.

    Each item goes to a model's first input that no --input names. For several models, such as one
    and its quantized copy, the report also lists the items on which they differ.
    """
    if min_accuracy is not None and min_accuracy > 1:
        raise click.BadParameter("it cannot be over 100%", param_hint="--min-accuracy")
    if resume and not output:
        raise click.UsageError("--resume needs the rows in a file: --output rows.jsonl")
    if output and is_stdout(output):
        raise click.UsageError("the report goes to stdout, so --output needs a file")
    described = replace(described, flags=replace(described.flags, task="classes"))
    classifiers = [_classifier(model, request, described, loader, cache) for model in models]
    takes_text = any(one.takes_text for one in classifiers)
    labelled = read_data(data, Columns(data_column, label_column, pair_column), takes_text, note)
    row_file = None
    if output:
        job = [one.identity() for one in classifiers], request, data_column, pair_column
        row_file = RowFile(output, "jsonl", job)
    evaluation = Evaluation(classifiers, labelled, row_file)
    if resume:
        evaluation.resume()
    evaluation.run(cluster)
    document: Document = {"data": str(data), **report.describe(evaluation, min_accuracy)}
    print_report(document, form, report.show)
    if evaluation.errors:
        sys.exit(UNUSABLE)
    if not all(check["passed"] for check in document["checks"]):
        sys.exit(CHECK_FAILED)


def _classifier(
    model: str, request: InputRequest, described: CardOptions, loader: Loader, cache: str | None
) -> Classifier:
    folder = ModelFolder(model)
    if folder.is_encoder_decoder:
        raise click.UsageError(
            f"'{model}' writes text, and evaluate measures classifiers. To hold its answers to "
            "saved ones, use nncli run with --output rows.jsonl, and then with --expect"
        )
    source = loader.request(folder.model)
    engine = WatchingEngine(source, loader.options, cache, Watching())
    size = source.files.size
    return Classifier(model, engine, described.card(engine.model, folder), size, request, note)
