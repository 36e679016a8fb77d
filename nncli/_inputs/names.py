"""Give tensors and dtypes the names that users see, in reports and in .npz files."""

import re
from collections.abc import Collection, Container
from itertools import count

from ..runtime.network import DType

# These are in bytes. Both leave room for a suffix, within what file systems take.
_LONGEST_PART, _LONGEST_PATH = 240, 900


def unused_name(name: str, taken: Container[str]) -> str:
    """Return the name itself if it is free, or else NAME~2, NAME~3 and so on."""
    candidates = (f"{name}~{number}" if number > 1 else name for number in count(1))
    return next(one for one in candidates if one not in taken)


def member_names(names: Collection[str]) -> dict[str, str]:
    """Return each tensor's key in an .npz file, which is its name if that is safe to unpack."""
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
