"""The layer cases that a backend is known to refuse. Every other case must run."""

import re

_ANY = ".*"
_ARITHMETIC = r"test_layers\.py|resize.*LINEAR"
_BUT_FOR_MASKS = r"(?!.*(test_comparison|prelu\[Op\.(ADD|SUB|MUL|MAX|MIN)\]))"
_ON_NEITHER = r"convolution_3d|pooling_2d_and_3d\[3-|scatter_nd"

# For each backend: a pattern of types, and a pattern that is searched for in the test's id.
_GAPS = {
    "opencl": [
        (_ANY, _ON_NEITHER + "|arg_min|detection|test_gather_nd|lstm"),
        ("float16|int16|int32", r"test_resize|PadMode\.(REFLECT|SYMMETRIC)"),
        ("float16|int16", _ARITHMETIC),
        ("int32", f"^{_BUT_FOR_MASKS}.*({_ARITHMETIC})"),
        ("int16", r"test_(de)?quantize"),
    ]
}


def is_gap(test_id, dtype, backend):
    name = re.sub(f"-?{dtype}-{backend}-?", "", test_id)
    gaps = _GAPS.get(backend, ())
    return any(re.fullmatch(types, dtype) and re.search(tests, name) for types, tests in gaps)
