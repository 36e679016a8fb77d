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
from nncli.runtime.network import Builder, Encoding, Quantization, TensorInfo, constant, layers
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
    image = rng.integers(-100, 100, (1, side, side, channels)).astype(dtype)
    # As in a trained layer, few weights are large. On avx2 the speed depends on that.
    weights = rng.normal(0, 32, (filters, window, window, channels // groups)).clip(-127, 127)
    y = net.add(
        layers.Conv(layers.Window((stride, stride), (1, 1), layers.Same.UPPER), groups),
        net.input("x", TensorInfo(image.dtype, image.shape, quantization)),
        constant(weights, dtype, quantization),
        encoding=Encoding(image.dtype, quantization) if quantization else None,
    )
    program, call = CompiledGraph(net.finish([y]), [backend]), Call({}, [])
    for _ in range(RUNS):
        program.run([image], call)
    return max(timing.macs / timing.seconds for timing in call.timings or ())


def main() -> None:
    backend = CpuBackend(Options(threads=1))
    for dtype, peak in backend.peak_macs_per_second().items():
        print(f"{dtype} on {backend.machine.isa}: the peak is {peak / 1e9:.0f} GMAC/s")
        for name, sizes in LAYERS.items():
            rate = macs_per_second(backend, dtype, sizes)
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
