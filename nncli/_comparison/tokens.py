"""Measures how far two language models differ in the next token that they predict.

The error in logits says little about the text that comes of them, so this gives the usual measures:
how often the top token agrees, and the KL divergence.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._card.decoders import decoder_ports, ports_if_decoder
from ..runtime.generation.decoding import Decoding
from ..runtime.generation.loading import Decoders, ModelFile
from ..runtime.generation.sampling import Sampler
from ..runtime.network import Array
from .points import Point
from .sides import Side


@dataclass
class TokenAgreement:
    positions: int
    top_token_agreement: float
    # These are in nats, from the baseline's distribution to the tested model's.
    mean_kl_divergence: float
    max_kl_divergence: float


def own_text(side: Side, ids: Array, seed: int) -> Array:
    """Continue each row's first token as the model would, since random ids are a poor test."""
    decoders = Decoders(ModelFile(side.parse), decoder_ports, side.options, ids.shape[-1])
    decoder, text = decoders.for_length(ids.shape[-1]), ids.copy()
    sampler, states = (
        Sampler(Decoding(temperature=1, seed=seed)),
        [decoder.new_state() for _ in ids],
    )
    for at in range(1, ids.shape[-1]):
        decoder.read([(state, [int(row[at - 1])]) for state, row in zip(states, text, strict=True)])
        text[:, at] = [sampler.choose(state.logits) for state in states]
    return text


def compare_tokens(
    sides: tuple[Side, Side], outputs: tuple[Mapping[Point, Array], ...], is_real: Array | None
) -> TokenAgreement | None:
    """Return the sides' agreement, or None unless both are decoders with one vocabulary."""
    logits = []
    for side, values in zip(sides, outputs, strict=True):
        ports = ports_if_decoder(side.model)
        logits += [value for point, value in values.items() if ports and point.name == ports.logits]
    if len(logits) != 2 or logits[0].shape != logits[1].shape or not logits[0].size:
        return None
    ours, theirs = (values.reshape(-1, values.shape[-1]) for values in logits)
    if is_real is not None and is_real.size == len(ours) and is_real.any():
        ours, theirs = ours[is_real.ravel()], theirs[is_real.ravel()]
    agreement = float(np.mean(ours.argmax(1) == theirs.argmax(1)))
    divergences = np.array(list(map(kl_divergence, ours, theirs)))
    return TokenAgreement(len(ours), agreement, float(divergences.mean()), float(divergences.max()))


@np.errstate(all="ignore")
def kl_divergence(baseline: Array, tested: Array) -> float:
    p, q = (row.astype(float) - row.max() for row in (baseline, tested))
    p, q = (row - np.log(np.exp(row).sum()) for row in (p, q))
    return float(np.where(p == -np.inf, 0, np.exp(p) * (p - q)).sum())
