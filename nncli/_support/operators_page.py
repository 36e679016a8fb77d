"""Prints docs/operators.md: `python -m nncli._support.operators_page > docs/operators.md`."""

from textwrap import fill

import onnx

from ..runtime import backends
from ..runtime.options import Options
from .operators import EXPLANATION, describe, layer_rows, operator_groups

_WIDTH = 100
_INTRODUCTION = """\
# Operators

This page is generated from the parsers' operator tables and the backends' support rules.
`nncli validate-support --list` prints the same lists. To bring the page up to date:

```sh
python -m nncli._support.operators_page > docs/operators.md
```"""


def onnx_remark() -> str:
    release = ".".join(onnx.__version__.split(".")[:2])
    return f"The ONNX lists include the operators that onnx {release} defines as functions."


def page() -> str:
    listing = describe([backends.create(name, Options()) for name in backends.NAMES])
    header = ["Family", "Layers", *(f"`{name}`" for name in listing["backends"])]
    rows = [header, ["---"] * len(header), *layer_rows(listing)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    blocks = [_INTRODUCTION, "## Layers by backend", fill(EXPLANATION, _WIDTH), table]
    for heading, names in operator_groups(listing).items():
        listed = ", ".join(f"`{name}`" for name in names)
        blocks += [f"## {heading} operators ({len(names)})", fill(listed, _WIDTH)]
    return "\n\n".join([*blocks, onnx_remark()])


if __name__ == "__main__":
    print(page())
