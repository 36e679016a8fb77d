"""Profile a language model in two parts: the prefill of a prompt, and the decode of one token.

A decode step reads all the weights and the KV cache for one token, so it is set against the
memory's bandwidth.
"""

from .._writing.text import Document, byte_size, counted
from ..runtime.generation.decoder import GrowingContext
from ..runtime.profiling.profiler import Peaks, measure, measure_reading
from . import report, wording


def describe_token(
    context: GrowingContext, peaks: Peaks, warmup: int, runs: int | None
) -> Document:
    """Profile the decode of one token, after those that the context has read."""
    network, length = context.decoder.network, len(context.tokens)
    context.reserve(length + 1)
    token = report.describe(
        measure(network, context.feeds(context.tokens[-1:]), warmup, runs), network, peaks
    )
    size, bandwidth = (
        token["weight_bytes"] + context.cache_bytes,
        measure_reading(network.options.threads),
    )
    rate = 1e3 / token["latency_ms"]["median"]
    return token | {
        "after_tokens": length,
        "tokens_per_second": rate,
        "read_bytes": size,
        "memory_bytes_per_second": bandwidth,
        "bandwidth_share": size * rate / bandwidth,
    }


def show(profile: Document, details: bool, everything: bool) -> None:
    from .._writing.tables import Page

    token = profile["token"]
    count, rate = token["after_tokens"], profile["prompt_tokens_per_second"]
    Page().lines(f"The prompt, of {counted(count, 'token')}", "")
    wording.show(profile, details, everything)
    Page().lines("", "One token after it", "")
    wording.show(profile | {"concurrency": None} | token, details, everything)
    size, bandwidth = (
        byte_size(round(token[key])) for key in ("read_bytes", "memory_bytes_per_second")
    )
    Page().lines(
        "",
        f"Prompt     {rate:,.0f} tokens a second",
        f"Token      {token['tokens_per_second']:,.1f} tokens a second",
        f"Bandwidth  {token['bandwidth_share']:.0%} of the memory's measured {bandwidth} a second,",
        f"           for the {size} of weights and cache that each token reads",
    )
