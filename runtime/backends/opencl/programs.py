"""The kernels' source, with the constants that they share with the host."""

from enum import Enum
from pathlib import Path

from ...network.layers import Function, Op, Pooling, Reduction

# Work items in a group, unless a device allows fewer. Some drivers compile again for each size.
GROUP = 64
RANK = 6  # the axes that one launch can walk
ROWS, COLUMNS = 4, 8  # a product's tile; its kernel is written for vectors of 8
SIDE = 8  # with local memory, a group's work items form a square of tiles


class Scalar(Enum):
    FLOAT32 = "float32"
    UINT8 = "uint8"
    INT8 = "int8"
    FLOAT16 = "float16"
    UINT16 = "uint16"
    INT16 = "int16"
    UINT32 = "uint32"
    INT32 = "int32"
    INT64 = "int64"


# Sizes and parameters are arguments, so these programs serve every model: (file, definitions).
_PROGRAMS = {
    "elementwise": ("elementwise", ""),
    "rows": ("rows", ""),
    "spatial": ("spatial", ""),
    "floats": ("product", ""),
    "bytes": ("product", "#define BYTES"),
    "local_floats": ("product", "#define LOCAL"),
    "local_bytes": ("product", "#define BYTES\n#define LOCAL"),
    "indexed": ("indexed", ""),
}


def number(member: Enum) -> int:
    """What the kernels call a member, as in FUNCTION_ABS."""
    return list(type(member)).index(member)


def source(program: str) -> str:
    file, definitions = _PROGRAMS[program]
    constants = {"GROUP": GROUP, "RANK": RANK, "ROWS": ROWS, "SIDE": SIDE} | {
        f"{kind.__name__.upper()}_{member.name}": number(member)
        for kind in (Function, Op, Pooling, Reduction, Scalar)
        for member in kind
    }
    lines = [f"#define {name} {value}" for name, value in constants.items()]
    folder = Path(__file__).parent / "kernels"
    texts = [(folder / f"{name}.cl").read_text("utf-8") for name in ("common", file)]
    return "\n".join([*lines, definitions, *texts])
