"""Define `nncli validate-support`, which checks layers against backends without running them."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import click

from .._support import report
from .._writing.text import Document, print_report
from ..runtime import backends
from ..runtime.backends import Backend
from ..runtime.loading.preparation import prepare
from ..runtime.network import Error
from .exits import CHECK_FAILED, UNUSABLE
from .options import ANY_FILE, Loader, format_option, loader_options


@click.command("validate-support")
@click.argument("models", nargs=-1, type=ANY_FILE, metavar="[MODEL]...")
@click.option("--list", "listing", is_flag=True, help="List every operator and layer instead.")
@loader_options
@format_option
def validate_support(models: Sequence[str], listing: bool, loader: Loader, form: str) -> None:
    """Check each layer of some models against each backend.

    Each MODEL is a TFLite or ONNX file, or hf://owner/repo/file. Exits with 1 if some layer runs
    on none of the backends.
    """
    if listing == bool(models):
        raise click.UsageError("give either a MODEL or --list")
    options = loader.options
    chosen = [backends.create(name, options) for name in options.backends]
    if listing:
        from .._support import operators  # It imports both parsers.

        print_report(operators.describe(chosen), form, operators.show)
        return
    checked: dict[str, list[Document] | str] = {}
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
