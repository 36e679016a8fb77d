"""Tells a decoder's inputs and outputs apart, by the names that exporters give them.

No file says which output continues which cache, and exporters spell the names differently. So a
past and a present are paired by what is left of their names without words such as "past".
"""

import re
from typing import NamedTuple

from ..network import Model, ModelError, Symbol, Tensor
from ..network.layers.attention import Append
from ..network.types import is_float

MASK = "attention_mask"
POSITIONS = "position_ids"
CACHE_POSITIONS = "cache_position"
USES_CACHE = "use_cache_branch"
# These inputs have one value, whatever the text.
FIXED = {"token_type_ids": 0, "num_logits_to_keep": 0, "logits_to_keep": 0}


class NoDecoderError(ModelError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the model is no decoder-only language model: {cause}")


class Cache(NamedTuple):
    """A cache is an input, together with the output that is fed back into it."""

    past: str
    present: str
    # This is the shape for one sequence with no tokens yet.
    shape: tuple[int, ...]
    # It grows along this axis. A recurrent state or a sliding window has none.
    axis: int | None
    batch_axis: int | None

    def holding(self, tokens: int) -> tuple[int, ...]:
        """Return the cache's shape when it holds so many tokens."""
        return tuple(tokens if at == self.axis else size for at, size in enumerate(self.shape))


class DecoderPorts(NamedTuple):
    ids: str
    logits: str
    caches: list[Cache]


def decoder_ports(model: Model) -> DecoderPorts:
    inputs = dict(zip(model.input_names, model.graph.inputs, strict=True))
    outputs = dict(zip(model.output_names, model.graph.outputs, strict=True))
    others = [
        name
        for name in inputs
        if name not in (MASK, POSITIONS, CACHE_POSITIONS, USES_CACHE, *FIXED)
    ]
    numbers = [name for name in others if inputs[name].dtype.kind == "i"]
    if len(numbers) != 1 or len(inputs[numbers[0]].info.shape or ()) != 2:
        raise NoDecoderError("it needs one input of token ids, of [batch, tokens]")
    presents = {_stem(name): name for name in outputs}
    pasts = [name for name in others if name not in numbers]
    if unpaired := [name for name in pasts if _stem(name) not in presents]:
        raise NoDecoderError(f"its input '{unpaired[0]}' is no cache that an output continues")
    if not pasts:
        raise NoDecoderError("it has no inputs for past keys and values; export it with its cache")
    windows = {
        node.inputs[3]: node.layer.window
        for node in model.graph.nodes
        if isinstance(node.layer, Append)
    }
    caches = [
        _cache(name, present, inputs[name], outputs[present], windows.get(inputs[name], 0))
        for name, present in ((name, presents[_stem(name)]) for name in pasts)
    ]
    rest = [name for name in outputs if name not in {cache.present for cache in caches}]
    logits = [name for name in rest if "logit" in name.lower()] or rest
    if len(logits) != 1 or not is_float(outputs[logits[0]].dtype) or "hidden" in logits[0]:
        raise NoDecoderError("it needs one output of logits")
    return DecoderPorts(numbers[0], logits[0], caches)


def ports_if_decoder(model: Model) -> DecoderPorts | None:
    try:
        return decoder_ports(model)
    except NoDecoderError:
        return None


def _stem(name: str) -> str:
    """Return a name's stem, which is the same for past_key_values.3.key and present.3.key."""
    words = re.findall("[a-z]+|[0-9]+", re.sub("key_?values", "", name.lower()))
    return " ".join(word for word in words if word not in ("past", "present", "new", "in", "out"))


def _cache(past: str, present: str, given: Tensor, made: Tensor, window: int) -> Cache:
    if given.info.shape is None or not is_float(given.dtype):
        raise NoDecoderError(f"its cache '{past}' needs a float type and a declared rank")
    later = made.info.shape if len(made.info.shape or ()) == given.rank else given.shape
    sizes = [
        new if isinstance(old, Symbol) and isinstance(new, int) and at else old
        for at, (old, new) in enumerate(zip(given.shape, later or (), strict=True))
    ]
    free = {at: size.label.lower() for at, size in enumerate(sizes) if isinstance(size, Symbol)}
    batch = next(
        (at for at in free if "batch" in free[at]), min(free, default=None) if len(free) > 1 else 0
    )
    token_axes = [at for at in free if at != batch]
    if len(token_axes) > 1 or (
        not token_axes and not window and re.search("key|value", _stem(past))
    ):
        raise NoDecoderError(f"its cache '{past}' needs one free size for the tokens so far")
    shape = tuple(
        size if isinstance(size, int) else 1 if at == batch else window
        for at, size in enumerate(sizes)
    )
    axis = token_axes[0] if token_axes and not window else None
    return Cache(past, present, shape, axis, batch if batch in free else None)
