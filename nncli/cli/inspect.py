"""The `nncli inspect` command, which describes a model without running it."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from .. import parsers
from .._card import Flags, ModelCard
from .._inspection import layers, report
from .._inspection.graphviz import dot
from .._model_folder import ModelFolder
from .._writing.files import takes_stdout, write_text
from .._writing.terminal import note
from .._writing.text import print_report
from ..runtime import backends
from ..runtime.loading.preparation import ParsedModel, prepare
from ..runtime.loading.scheduling import Placement, schedule
from ..runtime.memory.store import WeightStore
from ..runtime.network import ModelError, Node
from .options import (
    Loader,
    dim_option,
    format_option,
    loader_options,
    model_argument,
    shape_option,
    single_model,
)
from .output_files import OutputFile


@click.command()
@model_argument
@click.option(
    "--graph",
    type=OutputFile(".dot", ".gv"),
    metavar="FILE.dot",
    help="Write the graph for Graphviz, as it is before optimizing.",
)
@click.option("--optimized", is_flag=True, help="Make --graph show the layers that really run.")
@click.option(
    "--layers",
    "stage",
    type=click.Choice(["parsed", "optimized", "fused"]),
    help="List the layers: as parsed, as optimized, or fused as the backends run them.",
)
@shape_option
@dim_option
@loader_options
@format_option
def inspect(
    model: str,
    graph: Path | None,
    optimized: bool,
    stage: str | None,
    shapes: Sequence[tuple[str, tuple[int, ...]]],
    dims: Sequence[tuple[str, int]],
    loader: Loader,
    form: str,
) -> None:
    """Show what a model takes, gives and holds.

    MODEL is a TFLite or ONNX file, its folder, or hf://owner/repo. The card says how `nncli run`
    prepares its data and reads its outputs. --shape and --dim set the free sizes that its
    MACs are counted for. For a bundle of several models, it lists them.
    """
    if optimized and not graph:
        raise click.UsageError("--optimized needs --graph; to list the layers, use --layers fused")
    folder = ModelFolder(model)
    request, options = loader.request(single_model(folder)), loader.options
    if not (graph or stage) and (choices := request.files.choices):
        print_report({"model": model, "models": choices}, form, report.show_choices)
        return
    parse = ParsedModel(partial(parsers.parse, request), options, will_run=False)
    original = prepare(parse, replace(options, optimize=False))
    flags = Flags(shapes=shapes, dims=dims, has_decoder=folder.is_encoder_decoder)
    # The card is that of the optimized graph, which is the one that `nncli run` reads.
    free = prepare(parse, options)
    card = ModelCard(free, folder, flags)
    sizes = card.sizes()
    settled = {
        name: shape
        for name, tensor in zip(original.input_names, original.graph.inputs, strict=True)
        if not tensor.info.sequence and (shape := sizes.complete(name)[0]) != tensor.info.shape
    }
    try:
        sized = prepare(parse, options, settled) if settled else free
    except ModelError:
        if not sizes.guessed:
            raise
        note("The sizes that nncli chose do not suit this model; set them with --shape or --dim.")
        sized, settled = free, {}
    # Sizes that nncli chose only for counting must not shape the layers.
    graphs = {"parsed": original.graph, "optimized": (sized if shapes or dims else free).graph}
    placements: dict[Node, Placement] = {}
    if optimized or stage == "fused":
        # A run leaves the free sizes free, whatever its inputs are.
        chosen = [backends.create(name, options) for name in options.backends]
        graphs["fused"], placements = schedule(free.graph, chosen, WeightStore()).as_graph()
    if graph:
        write_text(graph, dot(replace(original, graph=graphs["fused" if optimized else "parsed"])))
        if takes_stdout([graph]):
            return
        note(f"Wrote '{graph}'. To draw it: dot -Tsvg -O {shlex.quote(str(graph))}")
    document = {
        "model": model,
        **report.describe(original, sized.graph, card, request.files),
        "macs_shapes": settled,
    }
    if stage:
        document["layers"] = layers.describe(graphs[stage], placements if stage == "fused" else {})
    print_report(document, form, report.show)
