"""Assembles the kernels' source, with the constants that they share with the host.

Sizes and parameters are arguments and not definitions, so a few programs serve every model, and a
new model or shape compiles nothing.
"""

from enum import Enum
from pathlib import Path

from ...network.layers import Function, Op, Pooling, Reduction

# A work group has this many items, unless a device allows fewer. It is one size for all launches,
# because some drivers compile again for each.
GROUP = 64
RANK = 6  # One launch can walk this many axes.
ROWS, COLUMNS = 4, 8  # This is the GEMM's MR x NR. Its kernel is written for vectors of 8.
SIDE = 8  # With local memory, a work group computes a square of this many tiles a side.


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


# Each program is a file, and the definitions that go before it.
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
    """Return the value of an enum's member in the kernels, such as that of FUNCTION_ABS."""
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
