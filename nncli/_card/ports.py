"""Tell what a model's inputs and outputs hold from their names.

Exporters have conventions for these names, and no other part of nncli tests one.
"""

import re
from enum import Enum

from ..runtime.network import InputError, Model, TensorInfo

EQUALIZED = "_equalized"


class Role(Enum):
    # These are inputs.
    TOKEN_IDS = "token ids"
    ATTENTION_MASK = "attention mask"
    PIXEL_MASK = "mask of real pixels"
    OTHER_MASK = "mask"
    SEGMENTS = "token types"
    POSITIONS = "token positions"
    RATE = "sample rate"
    STATE = "recurrent state"
    SPECTROGRAM = "spectrogram"
    # These are outputs.
    SPAN_START = "start of an answer"
    SPAN_END = "end of an answer"
    TOKEN_VECTORS = "vector of each token"
    EMBEDDING = "embedding"
    POOLED = "pooled features"
    BOXES = "boxes"
    CLASSES = "classes"
    LOGITS = "logits"
    SCORES = "scores"


# The first pattern that is found in a name's lowercase letters decides.
_TOKEN_ROLES = {
    Role.ATTENTION_MASK: "mask",
    Role.SEGMENTS: "tokentype|typeid|segment(id|s?$)",
    Role.POSITIONS: "position(id|s?$)",
}
_OUTPUT_ROLES = {
    Role.SPAN_START: "start(logits|scores)",
    Role.SPAN_END: "end(logits|scores)",
    Role.TOKEN_VECTORS: "lasthiddenstate|tokenembed",
    Role.EMBEDDING: "embed",
    Role.POOLED: "pooleroutput",
    Role.BOXES: "box|location",
    Role.LOGITS: "logit",
    Role.SCORES: "score|prob|predict",
    Role.CLASSES: "class|label|category",
}
# These tell a state's output from its input, as in h_out and h_in, or stateN and state.
_AFFIXES = r"^(new|next|prev|past|present|initial|init|in|out)(put)?|(in|out|new|next|n|0)(put)?$"


def input_roles(model: Model) -> dict[str, Role]:
    infos = {name: model.feedable[name] for name in model.input_names}
    titles = {name: port.title for name, port in model.input_metadata.items()}
    roles = {
        name: role
        for name, info in infos.items()
        if (role := _input_role(name, info) or _input_role(titles.get(name, ""), info))
    }
    integers = [
        name
        for name, info in infos.items()
        if name not in roles
        and _is_row(info)
        and info.dtype.kind in "iu"
        and info.dtype.itemsize > 2
    ]
    named = [name for name in integers if re.search("ids|token", name.lower())]
    if len(found := named or integers) == 1:
        roles[found[0]] = Role.TOKEN_IDS
    return roles


def _input_role(name: str, info: TensorInfo) -> Role | None:
    lower = name.lower()
    if lower in ("sr", "sample_rate", "sampling_rate"):
        return Role.RATE
    if lower == "input_features":
        return Role.SPECTROGRAM
    if len(info.shape or ()) == 3 and re.fullmatch(r"(initial_)?(state|[hc])_?(in|[0-9]*)", lower):
        return Role.STATE
    if _is_row(info):
        return _first_match(_TOKEN_ROLES, name)
    if lower == "pixel_mask":
        return Role.PIXEL_MASK
    return Role.OTHER_MASK if "mask" in lower else None


def holds_reals(info: TensorInfo) -> bool:
    return "float" in info.dtype.name or info.quantization is not None


def _is_row(info: TensorInfo) -> bool:
    return info.shape is None or len(info.shape) in (1, 2)


def output_role(*names: str) -> Role | None:
    return next(filter(None, (_first_match(_OUTPUT_ROLES, name) for name in names)), None)


def _first_match(patterns: dict[Role, str], name: str) -> Role | None:
    letters = re.sub("[^a-z]", "", name.lower())
    return next((role for role, pattern in patterns.items() if re.search(pattern, letters)), None)


def describes(name: str, kind: str) -> bool:
    """Return whether an output is named for one kind of sample, as CLIP's image_embeds is."""
    return name.lower().startswith(kind)


def marks_tokens(mask: str, ids: str | None) -> bool:
    """Return whether the names settle that a 1 in this mask marks a real token.

    Nearly every mask does. But PyTorch's padding masks mark the padding, and KerasHub's, whose ids
    are always token_ids, mark the tokens.
    """
    is_keras = "padding_mask" in mask and "token_ids" in (ids or "")
    return is_keras or "pad" not in mask.lower()


def are_one_state(output: str, state: str) -> bool:
    stems = (re.sub(_AFFIXES, "", re.sub("[^a-z0-9]", "", x.lower())) for x in (output, state))
    return len(set(stems)) == 1


def find_input(model: Model, name: str) -> str:
    """Return the input that has this name or alias. A model's only input needs no name."""
    if name in model.input_names:
        return name
    if name in model.input_aliases:
        return model.input_aliases[name]
    if not name and len(model.input_names) == 1:
        return model.input_names[0]
    known = ", ".join(f"'{one}'" for one in model.input_names) or "none"
    problem = f"the model has no input '{name}'" if name else "say which input is meant, as NAME="
    raise InputError(f"{problem}; it takes {known}")


def is_equalized(name: str) -> bool:
    """Return whether `nncli quantize` has given each channel of this inner tensor a gain."""
    return EQUALIZED in name
