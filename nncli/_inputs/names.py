"""The names that users know tensors and types by."""

import re
from collections.abc import Collection, Container
from itertools import count
from typing import NamedTuple

from ..runtime.network import DType, InputError, Model, TensorInfo

# In bytes. Both leave room for a suffix, within what file systems take.
_LONGEST_PART, _LONGEST_PATH = 240, 900
RATE_INPUTS = {"sr", "sample_rate", "sampling_rate"}
_TEXT_ROLES = {
    "mask": "mask",
    "segments": "tokentype|typeid|segment(id|s?$)",
    "positions": "position(id|s?$)",
}


def find_input(model: Model, name: str) -> str:
    """The input that has this name or alias. A sole input needs no name."""
    if name in model.input_names:
        return name
    if name in model.input_aliases:
        return model.input_aliases[name]
    if not name and len(model.input_names) == 1:
        return model.input_names[0]
    listed = ", ".join(f"'{known}'" for known in model.input_names) or "none"
    problem = f"the model has no input '{name}'" if name else "say which input is meant, as NAME="
    raise InputError(f"{problem}; it takes {listed}")


def unused_name(name: str, taken: Container[str]) -> str:
    """The name itself, or else NAME~2, NAME~3 and so on."""
    candidates = (f"{name}~{number}" if number > 1 else name for number in count(1))
    return next(one for one in candidates if one not in taken)


def member_names(names: Collection[str]) -> dict[str, str]:
    """Each tensor's key in an .npz file: its own name, if that is safe to unpack."""
    members = {name: _unpackable(name) for name in names}
    taken = {name for name in names if members[name] == name}
    for name, member in members.items():
        if member != name:
            members[name] = unused_name(member, taken)
            taken.add(members[name])
    return members


def _unpackable(name: str) -> str:
    def cut(text: str, size: int) -> str:
        return text.encode()[:size].decode(errors="ignore")

    text = "".join(c if c.isprintable() else "_" for c in name[: _LONGEST_PATH + 1])
    text = "/".join(cut(part, _LONGEST_PART) for part in cut(text, _LONGEST_PATH).split("/"))
    # numpy.load takes the key "x.npy" for the file of "x".
    return re.sub(r"\.npy$", "_npy", re.sub(r"\.\.(?=[/\\])", "__", text))


def type_name(dtype: DType) -> str:
    return "string" if dtype.kind in "OUS" else dtype.name


def holds_reals(info: TensorInfo) -> bool:
    return "float" in info.dtype.name or info.quantization is not None


def is_recurrent_state(name: str, rank: int) -> bool:
    """Such an input is [layers, batch, units], and starts at zero."""
    return rank == 3 and bool(re.fullmatch(r"(initial_)?(state|[hc])_?(in|[0-9]*)", name.lower()))


def text_role(name: str) -> str | None:
    """What an input holds beside a text's token ids: "mask", "segments" or "positions"."""
    words = re.sub("[^a-z]", "", name.lower())
    return next((role for role, pattern in _TEXT_ROLES.items() if re.search(pattern, words)), None)


class TextPorts(NamedTuple):
    ids: str
    # The role of each input that goes with them.
    others: dict[str, str]


def text_ports(model: Model) -> TextPorts | None:
    """None if no input can be told to take token ids."""
    infos = {name: model.feedable[name] for name in model.input_names}
    rows = [name for name, info in infos.items() if info.shape is None or len(info.shape) in (1, 2)]
    others = {name: role for name in rows if (role := text_role(name))}
    integers = [
        name
        for name in rows
        if name not in others and infos[name].dtype.kind in "iu" and infos[name].dtype.itemsize > 2
    ]
    named = [name for name in integers if re.search("ids|token", name.lower())]
    found = named or integers
    return TextPorts(found[0], others) if len(found) == 1 else None
