"""Define `nncli profile`, which measures a model. `_profile/` makes the report."""

import sys
from pathlib import Path
from time import perf_counter

import click

from .._api import load_network
from .._generation.encoder_decoder import EncoderDecoder
from .._inputs import InputRequest
from .._model_folder import ModelFolder
from .._pipeline import Preparation
from .._profile import baseline as baselines
from .._profile import data as profile_data
from .._profile import decoders, report
from .._profile import page as profile_page
from .._profile import wording as profile_text
from .._writing.files import takes_stdout, write_text
from .._writing.terminal import emit, note
from .._writing.text import Document, csv_text, json_line, print_json
from ..runtime.profiling.profiler import measure, measure_callers, measure_peaks
from .exits import CHECK_FAILED
from .headings import CommandWithHeadings
from .option_values import SHARE
from .options import (
    FILE,
    CardOptions,
    Loader,
    cache_option,
    card_options,
    input_options,
    loader_options,
    model_argument,
    single_model,
)
from .output_files import OutputFile


@click.command(cls=CommandWithHeadings)
@model_argument
@input_options
@card_options
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Timed runs; by default, as many as fit in about a second.",
)
@click.option(
    "--warmup",
    type=click.IntRange(min=0),
    default=3,
    show_default=True,
    metavar="N",
    help="Runs to make before the timed ones.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Also measure throughput and tail latency, with N callers at once.",
)
@click.option(
    "--sort",
    type=click.Choice(list(report.SORT_KEYS)),
    help="List the layers largest first by this. The table's default is time.",
)
@click.option(
    "--top",
    "most_layers",
    type=click.IntRange(min=1),
    metavar="N",
    help="List only the N slowest layers, or the first N by --sort.",
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="List the layers in the order in which they run, with those that cost nothing.",
)
@click.option("--details", is_flag=True, help="Show each layer's nodes, shapes and percentiles.")
@click.option(
    "--html",
    type=OutputFile(".html"),
    metavar="FILE.html",
    help="Save a report with a roofline plot and memory over time.",
)
@click.option(
    "--trace",
    type=OutputFile(".json"),
    metavar="FILE.json",
    help="Save a Chrome trace, which Perfetto opens.",
)
@click.option(
    "--baseline",
    type=FILE,
    metavar="OLD.json",
    help="An earlier profile's JSON. The report adds the layers that have changed.",
)
@click.option(
    "--max-slowdown",
    type=SHARE,
    metavar="SHARE",
    help="Fail if a run takes this much longer than in the baseline, such as 10%.",
)
@loader_options
@cache_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    show_default=True,
    help="How to print the results.",
)
def profile(
    model: str,
    request: InputRequest,
    described: CardOptions,
    runs: int | None,
    warmup: int,
    concurrency: int | None,
    sort: str | None,
    most_layers: int | None,
    everything: bool,
    details: bool,
    html: Path | None,
    trace: Path | None,
    baseline: Path | None,
    max_slowdown: float | None,
    loader: Loader,
    cache: str | None,
    form: str,
) -> None:
    """Show where a model's time and memory go, and why.

    MODEL is as for `nncli run`. The layers are those that remain after optimizing, each named
    for the main one of the file's nodes that it came from. Peak is a layer's MACs per second, as a
    share of the most that this machine was measured to do.
    """
    if max_slowdown is not None and not baseline:
        raise click.UsageError("--max-slowdown needs --baseline")
    old = baselines.read_baseline(baseline) if baseline else None
    folder = ModelFolder(model)
    path, start = single_model(folder), perf_counter()
    if folder.is_encoder_decoder:  # As `run` loads it, its encoder gives no attention maps.
        loader.run_plugins()
        network = EncoderDecoder(folder, loader.options, cache).encoder
    else:
        network = load_network(loader.request(path), loader.options, cache)
    load_seconds = perf_counter() - start
    inputs = Preparation(described.card(network.model, folder), note).first_inputs(request)
    decoder = None
    feeds, prompt = inputs.feeds, decoders.prompt_in(network.model, inputs.feeds)
    if prompt:  # A language model is measured as `generate` runs it.
        parse, options = network.parse, network.options
        del network
        decoder = decoders.load_decoder(parse, options, prompt)
        network, feeds = decoder.network, decoder.feeds((decoder.new_state(), prompt))
    with inputs.explaining_guesses():
        measured = measure(network, feeds, warmup, runs)
        load = concurrency and measure_callers(network, feeds, concurrency, warmup, runs)
    peaks = measure_peaks()
    document: Document = {
        "model": model,
        "backends": network.options.backends,
        "threads": network.options.threads,
        "inputs": inputs.describe(),
        "load_ms": load_seconds * 1e3,
        "warmup": warmup,
        **report.describe(measured, network, peaks),
        "concurrency": report.describe_load(load) if load else None,
    }
    if decoder:
        document["prompt_tokens_per_second"] = 1e3 * len(prompt) / document["latency_ms"]["median"]
        document["token"] = decoders.describe_token(decoder, prompt, peaks, warmup, runs)
    if baseline and old:
        for condition in baselines.other_conditions(old, document):
            note(f"Warning: {condition}.")
        document["baseline"] = baselines.describe(baseline, old, document, max_slowdown)
    if html:
        _save(html, profile_page.render(document), "report")
    if trace:
        _save(trace, json_line(profile_data.chrome_trace(document)), "trace")
    shown = None if takes_stdout([html, trace]) else form
    order = sort or ("time" if form == "table" and not everything else None)
    for part in filter(None, (document, document.get("token"))):
        part["layers"] = report.chosen(part["layers"], order, most_layers)
    _print(document, shown, details, everything)
    if baseline and document["baseline"]["passed"] is False:
        sys.exit(CHECK_FAILED)


def _print(document: Document, form: str | None, details: bool, everything: bool) -> None:
    token, baseline = document.get("token"), document.get("baseline")
    if form == "json":
        print_json(document)
    elif form == "csv":
        table = list(map(profile_data.flat_row, document["layers"]))
        if token:
            table = [row | {"phase": "prompt"} for row in table]
            table += [profile_data.flat_row(row) | {"phase": "token"} for row in token["layers"]]
        emit(csv_text(table))
    elif form == "table":
        (decoders if token else profile_text).show(document, details, everything)
    if baseline and form == "table":
        baselines.show(baseline)
    elif baseline:
        note(" ".join(baselines.in_words(baseline)))


def _save(path: Path, text: str, what: str) -> None:
    write_text(path, text)
    note(f"Saved the {what} in '{path}'.")
