"""Define `nncli validate-support`, which checks layers against backends without running them."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from .._api import request_for
from .._support import report
from .._writing.text import Document, print_report
from ..runtime import backends
from ..runtime.backends import Backend
from ..runtime.loading.preparation import prepare
from ..runtime.network import Error
from . import option_values
from .exits import CHECK_FAILED, UNUSABLE
from .options import ANY_FILE, Loader, format_option, loader_options


@click.command("validate-support")
@click.argument("models", nargs=-1, type=ANY_FILE, metavar="[MODEL]...")
@click.option("--list", "listing", is_flag=True, help="List every operator and layer instead.")
@click.option(
    "--target",
    type=click.Choice(["tflite-micro"]),
    help="Check one TFLite model against a microcontroller's runtime instead of nncli's backends.",
)
@click.option(
    "--ram",
    type=option_values.POSITIVE,
    metavar="BYTES",
    help="The memory that the target has for its arena, such as 256K.",
)
@loader_options
@format_option
def validate_support(
    models: Sequence[str],
    listing: bool,
    target: str | None,
    ram: int | None,
    loader: Loader,
    form: str,
) -> None:
    """Check each layer of some models against each backend.

    Each MODEL is a TFLite or ONNX file, or hf://owner/repo/file. Exits with 1 if some layer runs
    on none of the backends, or if the model does not fit the --target.
    """
    if listing == bool(models):
        raise click.UsageError("give either a MODEL or --list")
    if ram is not None and not target:
        raise click.UsageError("--ram needs --target")
    if target:
        if len(models) != 1:
            raise click.UsageError("--target takes one MODEL")
        _check_target(models[0], ram, loader, form)
        return
    options = loader.options
    chosen = [backends.create(name, options) for name in options.backends]
    if listing:
        from .._support import operators  # It imports both parsers.

        print_report(operators.describe(chosen), form, operators.show)
        return
    checked: dict[str, list[Document] | str] = {}
    models = [one for model in models for one in _with_members(model)]
    for model in models:
        try:
            checked[model] = _check(model, loader, chosen)
        except Error as error:
            if len(models) == 1:
                raise
            checked[model] = str(error)
    document = report.describe(checked, chosen)
    print_report(document, form, report.show)
    if any(entry["error"] for entry in document["models"]):
        sys.exit(UNUSABLE)
    if not document["supported"]:
        sys.exit(CHECK_FAILED)


def _check_target(model: str, ram: int | None, loader: Loader, form: str) -> None:
    from .._support.micro import report as micro

    document = micro.describe(model, loader.request(model).files, ram)
    print_report(document, form, micro.show)
    if not document["supported"]:
        sys.exit(CHECK_FAILED)


def _with_members(model: str) -> list[str]:
    """Return the paths of a container's models, or else the one that is given."""
    try:
        files = request_for(model).files
        members = files.members if Path(model).name == files.source.name else []
    except Error:  # Checking it will say so.
        return [model]
    return [f"{model}/{name}" for name in members] if len(members) > 1 else [model]


def _check(path: str, loader: Loader, chosen: Sequence[Backend]) -> list[Document]:
    """Return the rows for the layers of the chosen signature, or else of every one."""
    model = prepare(loader.parser(path), loader.options)
    if loader.signature is not None or len(model.signatures) < 2:
        return list(report.layer_rows(model.graph, chosen, ()))
    rows: list[Document] = []
    for signature in model.signatures:
        parse = replace(loader, signature=signature, plugins=()).parser(path)
        rows += report.layer_rows(prepare(parse, loader.options).graph, chosen, (signature,))
    return rows
