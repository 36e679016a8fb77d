"""Print docs/operators.md: `python -m nncli._support.operators_page > docs/operators.md`."""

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

_LEFT_TO_REFERENCE = """\
## What stays on `reference`

`cpu` runs every other layer, in every integer type, bool, float16, bfloat16 and float32.

| What | Which layers |
| --- | --- |
| Strings | All |
| Sequences, tensor lists and optionals | All |
| Maps, categories, hash tables and image files | `MapValues`, `Lookup`, `FindKeys` and `DecodeImage` |
| Plugins | Each operator that you supply as a NumPy function |
| float64 | Products, which an RBF kernel and `CDist` have too, convolutions, recurrent cells, pools, resizing, sampling, softmax, norms, DFT, suppression, and casts to 16-bit floats |
| Complex numbers | All but moving complex64, and its real part, imaginary part and size |
| Quantization | Activations with several scales, a scale that is not positive, or integers of other than 8 or 16 bits; quantized `Unique` and `Range`; quantized arithmetic with `--rounding tflite-micro` |
| Settings that a run computes | An operator that is parsed anew in each run, because its axes, scales or mode are not constants. Also an 8-bit LSTM's weights |
| Rare forms | `STABLEHLO_RNG_BIT_GENERATOR`; `LSH_PROJECTION`, `MurmurHash3` and `Inverse`; GridSample, and MaxPool with indices, over more than 3 spatial axes; a stride, dilation, window or pad beyond 16,777,216 |

A layer that `cpu` accepts runs there for every shape. It needs memory for the largest possible result
of `NonZero`, `Unique` or a suppression, which counts against the limit `arena_bytes`."""  # noqa: E501 - a table's rows


def onnx_remark() -> str:
    release = ".".join(onnx.__version__.split(".")[:2])
    return f"The ONNX lists include the operators that onnx {release} defines as functions."


def page() -> str:
    listing = describe([backends.create(name, Options()) for name in backends.NAMES])
    header = ["Family", "Layers", *(f"`{name}`" for name in listing["backends"])]
    rows = [header, ["---"] * len(header), *layer_rows(listing)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    blocks = [_INTRODUCTION, "## Layers by backend", fill(EXPLANATION, _WIDTH), table]
    blocks.append(_LEFT_TO_REFERENCE)
    for heading, names in operator_groups(listing).items():
        listed = ", ".join(f"`{name}`" for name in names)
        blocks += [f"## {heading} operators ({len(names)})", fill(listed, _WIDTH)]
    return "\n\n".join([*blocks, onnx_remark()])


if __name__ == "__main__":
    print(page())
