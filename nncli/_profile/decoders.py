"""Profile a language model in two parts: the prefill of a prompt, and the decode of one token.

A decode step reads all the weights and the KV cache for one token, so it is set against the
memory's bandwidth.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._card.decoders import decoder_ports, ports_if_decoder
from .._writing.text import Document, byte_size, counted
from ..runtime.generation.decoder import GraphDecoder
from ..runtime.generation.loading import Decoders, ModelFile
from ..runtime.generation.ports import Companion
from ..runtime.loading.preparation import Parse
from ..runtime.network import Model
from ..runtime.options import Options
from ..runtime.profiling.profiler import Peaks, measure, measure_reading
from . import report, wording


def prompt_in(model: Model, feeds: Mapping[str, Any]) -> list[int]:
    """Return the token ids, if these are a language model's inputs for one sequence's start."""
    ports = ports_if_decoder(model)
    if ports is None or np.shape(feeds[ports.ids])[:-1] != (1,):
        return []
    is_whole = all(np.all(feeds[name]) for name in ports.with_role(Companion.MASK))
    is_start = not any(
        np.size(feeds[cache.past]) for cache in ports.caches if cache.axis is not None
    )
    return list(feeds[ports.ids][0].tolist()) if is_whole and is_start else []


def load_decoder(parse: Parse, options: Options, prompt: list[int]) -> GraphDecoder:
    """Load a model as `generate` does, to read this prompt and a token after it."""
    length = len(prompt) + 1
    return Decoders(ModelFile(parse), decoder_ports, options, length).for_length(length)


def describe_token(
    decoder: GraphDecoder, prompt: list[int], peaks: Peaks, warmup: int, runs: int | None
) -> Document:
    """Profile the decode of one token, after the prompt."""
    network, length, state = decoder.network, len(prompt), decoder.new_state()
    decoder.read([(state, prompt)])
    measured = measure(network, decoder.feeds((state, prompt[-1:])), warmup, runs)
    token = report.describe(measured, network, peaks)
    size, bandwidth = (
        token["weight_bytes"] + state.cache_bytes,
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
