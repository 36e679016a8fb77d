"""Tell a language model's inputs and outputs apart, by the names that exporters give them.

No file says which output continues which cache, and exporters spell the names differently. So a
past and a present are paired by what is left of their names without words such as "past".
"""

import re
from collections.abc import Iterable

from ..runtime.generation.ports import Cache, Companion, DecoderPorts, EncoderPorts, NoDecoderError
from ..runtime.network import Model, Symbol, Tensor
from ..runtime.network.layers.attention import Append
from ..runtime.network.types import is_float

_MASK, _ENCODED = "attention_mask", "encoder_hidden_states"
_COMPANIONS = {
    _MASK: Companion.MASK,
    "position_ids": Companion.POSITIONS,
    "cache_position": Companion.CACHE_POSITIONS,
    "use_cache_branch": Companion.USES_CACHE,
    "token_type_ids": Companion.ZEROS,
    "num_logits_to_keep": Companion.ZEROS,
    "logits_to_keep": Companion.ZEROS,
}
_WITH_ENCODER = {
    "decoder_attention_mask": Companion.MASK,
    "encoder_attention_mask": Companion.ENCODER_MASK,
}


def decoder_ports(model: Model, has_encoder: bool = False) -> DecoderPorts:
    inputs = dict(zip(model.input_names, model.graph.inputs, strict=True))
    outputs = dict(zip(model.output_names, model.graph.outputs, strict=True))
    known = _COMPANIONS | _WITH_ENCODER if has_encoder else _COMPANIONS
    companions = {name: known[name] for name in inputs if name in known}
    if _ENCODED in inputs and not has_encoder:
        raise NoDecoderError("it needs an encoder; put its encoder_model.onnx beside it")
    cross_inputs, cross_outputs = (_cross(x) if has_encoder else [] for x in (inputs, outputs))
    others = [name for name in inputs if name not in (*companions, _ENCODED, *cross_inputs)]
    numbers = [name for name in others if inputs[name].dtype.kind == "i"]
    if len(numbers) != 1 or len(inputs[numbers[0]].info.shape or ()) != 2:
        raise NoDecoderError("it needs one input of token ids, of [batch, tokens]")
    presents = {_stem(name): name for name in outputs}
    pasts = [name for name in others if name not in numbers]
    if unpaired := [name for name in pasts if _stem(name) not in presents]:
        raise NoDecoderError(f"its input '{unpaired[0]}' is no cache that an output continues")
    if not pasts and not has_encoder:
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
    encoded = _ENCODED if _ENCODED in inputs else None
    return DecoderPorts(
        numbers[0], logits[0], caches, companions, encoded, cross_inputs, cross_outputs
    )


def ports_if_decoder(model: Model) -> DecoderPorts | None:
    """Return the ports of a decoder-only language model, if this is one."""
    try:
        return decoder_ports(model)
    except NoDecoderError:
        return None


def encoder_ports(model: Model) -> EncoderPorts:
    inputs, outputs = model.input_names, model.output_names
    ids, mask = (name if name in inputs else None for name in ("input_ids", _MASK))
    encoded = next((name for name in outputs if "last_hidden_state" in name), None)
    if not outputs:
        raise NoDecoderError("its encoder has no output")
    return EncoderPorts(ids, mask, encoded or outputs[0])


def _stem(name: str) -> str:
    """Return a name's stem, which is the same for past_key_values.3.key and present.3.key."""
    words = re.findall("[a-z]+|[0-9]+", re.sub("key_?values", "", name.lower()))
    return " ".join(word for word in words if word not in ("past", "present", "new", "in", "out"))


def _cross(names: Iterable[str]) -> list[str]:
    """Return the keys and values of cross attention, in an order that inputs and outputs share."""
    stems = {name: set(_stem(name).split()) for name in names}
    found = (
        x for x, stem in stems.items() if stem & {"encoder", "cross"} and stem & {"key", "value"}
    )
    return sorted(found, key=_stem)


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
