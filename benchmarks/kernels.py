"""Time typical layers on one core, against that core's measured multiply-add peak.

NNCLI_ISA chooses the instruction set, and NNCLI_FORCE an algorithm or a format from the tables in
workloads/convolution.py, such as `winograd_2x2`. Multiply-adds are counted as for a direct
convolution, so Winograd layers pass 100%.
"""

from itertools import product
from statistics import geometric_mean

import numpy as np

from nncli.runtime.backends import Call
from nncli.runtime.backends.cpu import CpuBackend
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.network import (
    Array,
    Builder,
    Encoding,
    Graph,
    Quantization,
    TensorInfo,
    constant,
    layers,
)
from nncli.runtime.options import Options

# Each has the image's side, its channels, the filters, the window's side, and the groups.
LAYERS = {
    "matmul 1024 x 1024 x 1024": (32, 1024, 1024, 1, 1),
    "matmul 144 x 384 x 1536": (12, 384, 1536, 1, 1),
    "pointwise 56 x 56, 24 to 144": (56, 24, 144, 1, 1),
    "3x3 56 x 56, 64 to 64": (56, 64, 64, 3, 1),
    "3x3 14 x 14, 256 to 256": (14, 256, 256, 3, 1),
    "depthwise 3x3 28 x 28, 192": (28, 192, 192, 3, 192),
}
# These are the side and channels of each image for the depthwise layers, as in a MobileNet.
IMAGES = (112, 32), (56, 144), (28, 192), (14, 576), (7, 960)
RUNS = 30


def macs_per_second(
    backend: CpuBackend, dtype: str, sizes: tuple[int, ...], stride: int = 1
) -> float:
    side, channels, filters, window, groups = sizes
    rng, net = np.random.default_rng(0), Builder(evaluate)
    quantization = Quantization.of(0.01) if dtype == "int8" else None
    # An int8 input and output would each take a pass to become uint8, as no inner layer's do.
    image = rng.integers(0, 200, (1, side, side, channels))
    image = image.astype("uint8" if quantization else dtype)
    # As in a trained layer, few weights are large. On avx2 the speed depends on that.
    weights = rng.normal(0, 32, (filters, window, window, channels // groups)).clip(-127, 127)
    y = net.add(
        layers.Conv(layers.Window((stride, stride), (1, 1), layers.Same.UPPER), groups),
        net.input("x", TensorInfo(image.dtype, image.shape, quantization)),
        constant(weights, dtype, quantization),
        encoding=Encoding(image.dtype, quantization) if quantization else None,
    )
    return best_rate(backend, net.finish([y]), image)


def int4_macs_per_second(backend: CpuBackend, rows: int, block: int) -> float:
    """Time a fully connected layer with int4 weights, and the quantizing of its input."""
    k, columns = 1024, 1536
    rng, net = np.random.default_rng(0), Builder(evaluate)
    x = rng.normal(size=(rows, k)).astype(np.float32)
    quantization = Quantization.of(rng.uniform(1, 2, (columns, k // block)), 0, 1, block)
    y = net.add(
        layers.FullyConnected(dynamic=layers.Dynamic.PER_BLOCK),
        net.input("x", TensorInfo(x.dtype, x.shape)),
        constant(rng.integers(-8, 8, (columns, k)), "int8", quantization),
    )
    return best_rate(backend, net.finish([y]), x)


def best_rate(backend: CpuBackend, graph: Graph, x: Array) -> float:
    program, call = CompiledGraph(graph, [backend]), Call({}, [])
    for _ in range(RUNS):
        program.run([x], call)
    return max(timing.macs / timing.seconds for timing in call.timings or ())


def main() -> None:
    backend = CpuBackend(Options(threads=1))
    for dtype, peak in backend.peak_macs_per_second().items():
        print(f"{dtype} on {backend.machine.isa}: the peak is {peak / 1e9:.0f} GMAC/s")
        for name, sizes in LAYERS.items():
            rate = macs_per_second(backend, dtype, sizes)
            print(f"  {name:30} {rate / 1e9:5.0f} GMAC/s {rate / peak:5.0%}")
        for block in (32, 128) if dtype == "int8" else ():
            name = f"int4 prefill, blocks of {block}"
            rate = int4_macs_per_second(backend, 128, block)
            print(f"  {name:30} {rate / 1e9:5.0f} GMAC/s {rate / peak:5.0%}")
        print(f"  {'depthwise, by the side':22}", *(f"{side:5}" for side, _ in IMAGES))
        rates = []
        for window, stride in product((3, 5, 7), (1, 2)):
            row = [macs_per_second(backend, dtype, (n, c, c, window, c), stride) for n, c in IMAGES]
            print(
                f"    {window}x{window}, stride {stride}       ", *(f"{r / 1e9:5.0f}" for r in row)
            )
            rates += row
        mean = geometric_mean(rates)
        print(f"  {'depthwise, geometric mean':30} {mean / 1e9:5.1f} GMAC/s {mean / peak:5.0%}")


if __name__ == "__main__":
    main()
