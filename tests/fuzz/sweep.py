"""Gives each layer of a corpus every dtype, and makes each axis of its inputs empty.

Usage: python tests/fuzz/sweep.py CORPUS... Mutation reaches these cases only rarely.
"""

import sys
import traceback
import warnings
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
from trial import LIMITS, cap_memory

import nncli
from nncli._api import parser_for
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.loading.preparation import prepare
from nncli.runtime.network import Model, Quantization, TensorInfo, constant
from nncli.runtime.network.layers.foreign import Opaque
from nncli.runtime.network.limits import Limits
from nncli.runtime.options import Options

OPTIONS = Options(limits=Limits(**LIMITS))
TYPES = [*map(np.dtype, ["?", "u1", "i1", "i2", "i4", "i8", "u8", "f2", "f4", "f8", "c8", "O"])]
# NumPy counts float8_e5m2 among its floats, and no other added type.
TYPES += map(np.dtype, [ml_dtypes.int4, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])


def layers_in(folders):
    """Yield a node of each kind for each of its first few sets of parameters."""
    seen = {}
    for path in (path for folder in folders for path in sorted(Path(folder).iterdir())):
        try:
            model = prepare(parser_for(path), replace(OPTIONS, optimize=False))
        except nncli.Error:
            continue
        for node in model.graph.walk():
            shapes = [tensor.info.shape for tensor in node.operands]
            sized = all(s is not None and all(isinstance(n, int) for n in s) for s in shapes)
            if not sized or node.subgraphs or isinstance(node.layer, Opaque):
                continue
            others = seen.setdefault(node.kind, set())
            key = repr(node.layer), len(node.operands)
            if key not in others and len(others) < 25:
                others.add(key)
                yield node


def variants(node):
    """Yield lists of inputs, each (array, quantization, is_constant) or None if omitted."""
    given = [
        t
        and (
            np.ones(t.shape, t.dtype) if t.value is None else t.value,
            t.quantization,
            t.value is not None,
        )
        for t in node.inputs
    ]
    present = [at for at, one in enumerate(given) if one]

    def changed(change, chosen):
        return [
            (*change(*one[:2]), one[2]) if at in chosen else one for at, one in enumerate(given)
        ]

    alike = [at for at in present if given[at][0].dtype == given[present[0]][0].dtype]
    for chosen in {*((at,) for at in present), tuple(alike)}:
        for dtype in TYPES:
            yield changed(lambda x, _, dtype=dtype: (converted(x, dtype), None), chosen)
        yield changed(lambda x, _: (converted(x, np.dtype("i1")), Quantization.of(0.5, 1)), chosen)
    for at in present:
        for axis, size in enumerate(given[at][0].shape):
            yield changed(
                lambda x, q, axis=axis: (x.take([], axis), q and Quantization.of(1)), [at]
            )
            yield changed(lambda x, q, n=size: (_without(x, n), q and Quantization.of(1)), present)


def converted(x, dtype):
    if dtype.hasobject or x.dtype.hasobject:
        return np.full(x.shape, "1" if dtype.hasobject else 1, dtype)
    return x.real.astype(float).astype(dtype)


def _without(x, size):
    return x[tuple(slice(0 if n == size else None) for n in x.shape)] if x.ndim else x


def attempt(layer, operands):
    feeds = {f"x{at}": one[0] for at, one in enumerate(operands) if one and not one[2]}

    def parse(net):
        inputs = [
            one
            and (
                constant(one[0], None, one[1])
                if one[2]
                else net.input(f"x{at}", TensorInfo(one[0].dtype, one[0].shape, one[1]))
            )
            for at, one in enumerate(operands)
        ]
        outputs = net.add_many(layer, *inputs)
        return Model(net.finish(outputs), "test", list(feeds), list(map(str, range(len(outputs)))))

    LoadedNetwork(parse, OPTIONS).run(feeds)


def main(*folders):
    warnings.simplefilter("ignore")
    cap_memory(4 * 2**30)
    findings, count = set(), 0
    for node in layers_in(folders):
        for operands in variants(node):
            count += 1
            try:
                attempt(node.layer, operands)
            except nncli.Error:
                pass
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "nncli" in frame.filename][-1]
                if (
                    place := f"{Path(last.filename).name}:{last.lineno} {node.kind}"
                ) not in findings:
                    findings.add(place)
                    types = [one and f"{one[0].dtype}{list(one[0].shape)}" for one in operands]
                    print(place, types, repr(error)[:100], flush=True)
    print(f"{count} cases, {len(findings)} findings")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
