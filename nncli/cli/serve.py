"""Define `nncli serve` and its options. `_serving/` does the work."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from .._serving.limits import DECODED_BYTES, RequestLimits
from ..runtime.network import InputError
from . import option_values as values
from .headings import CommandWithHeadings
from .options import (
    ANY_FILE,
    FILE,
    CardOptions,
    Loader,
    answer_options,
    bundle,
    cache_option,
    card_options,
    loader_options,
    preparing_options,
    variant_option,
)

_PACKAGES = "prometheus_client", "pydantic", "python_multipart", "starlette", "uvicorn"


def _limit_option(flag: str, explanation: str) -> Any:
    default = getattr(RequestLimits, flag[2:].replace("-", "_"))
    return click.option(
        flag,
        type=values.POSITIVE,
        default=default,
        show_default=True,
        metavar="N",
        help=explanation,
    )


_limit_options = bundle(
    "request_limits",
    RequestLimits,
    _limit_option("--max-requests", "The requests that may run or wait at once."),
    _limit_option("--max-body", "The bytes of a request, such as 100M."),
    _limit_option("--max-prompt", "The characters of a prompt, a chat or a text."),
    _limit_option("--max-samples", "The texts, frames or windows of a request."),
    _limit_option("--max-seconds", "The length of a sound."),
)


@click.command(cls=CommandWithHeadings)
@click.argument("models", metavar="[NAME=]MODEL...", nargs=-1, required=True, type=ANY_FILE)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="The address to listen on. One that other machines can reach needs a key.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    metavar="N",
    help="0 takes any free one.",
)
@click.option(
    "--key-file", type=FILE, help="The key that clients must send; by default, NNCLI_API_KEY."
)
@click.option(
    "--allow-host",
    "host_names",
    multiple=True,
    metavar="NAME",
    help="A further name by which clients may call the server. Repeatable.",
)
@preparing_options
@answer_options
@card_options
@_limit_options
@variant_option
@loader_options
@cache_option
def serve(
    models: Sequence[str],
    host: str,
    port: int,
    key_file: Path | None,
    host_names: Sequence[str],
    request_limits: RequestLimits,
    described: CardOptions,
    variant: str | None,
    loader: Loader,
    cache: str | None,
) -> None:
    """Answer HTTP requests with some models, by OpenAI's API and at /predict.

    A request names a model by its folder, its file or its repository, unless you give it a NAME.
    The options hold for all the models.
    """
    if not all(map(find_spec, _PACKAGES)):
        raise InputError("the server needs nncli's `serve` extra: pip install 'nncli[serve]'")
    from .._serving.loading import ModelLoader
    from .._serving.server import Listener, Server, read_key

    listener = Listener(host, port, read_key(key_file), host_names)
    with listener.socket:
        loader.run_plugins()
        loading = ModelLoader(loader.options, described.card, loader.signature, variant, cache)
        catalog = loading.catalog(models)
        decoding = loader.options.limits
        if "tensor_bytes" not in loader.limits:
            decoding = replace(decoding, tensor_bytes=DECODED_BYTES)
        Server(listener, catalog, request_limits, decoding).serve_until_stopped()
