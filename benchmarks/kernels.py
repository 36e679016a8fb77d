"""Time typical layers on one core, against that core's measured multiply-add peak.

NNCLI_ISA chooses the instruction set. Multiply-adds are counted as for a direct convolution, so
Winograd layers pass 100%.
"""

import numpy as np

from nncli.runtime.backends import Call
from nncli.runtime.backends.cpu import CpuBackend
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.program import Program
from nncli.runtime.network import Builder, Encoding, Quantization, TensorInfo, constant, layers
from nncli.runtime.options import Options

# The image's side, its channels, the filters, the window's side, and the groups.
LAYERS = {
    "matmul 1024 x 1024 x 1024": (32, 1024, 1024, 1, 1),
    "matmul 144 x 384 x 1536": (12, 384, 1536, 1, 1),
    "pointwise 56 x 56, 24 to 144": (56, 24, 144, 1, 1),
    "3x3 56 x 56, 64 to 64": (56, 64, 64, 3, 1),
    "3x3 14 x 14, 256 to 256": (14, 256, 256, 3, 1),
    "depthwise 3x3 28 x 28, 192": (28, 192, 192, 3, 192),
}
RUNS = 30


def macs_per_second(backend: CpuBackend, dtype: str, sizes: tuple[int, ...]) -> float:
    side, channels, filters, window, groups = sizes
    rng, net = np.random.default_rng(0), Builder(evaluate)
    quantization = Quantization.of(0.01) if dtype == "int8" else None
    image = rng.integers(-100, 100, (1, side, side, channels)).astype(dtype)
    weights = rng.integers(-100, 100, (filters, window, window, channels // groups))
    y = net.add(
        layers.Conv(layers.Window((1, 1), (1, 1), layers.Same.UPPER), groups),
        net.input("x", TensorInfo(image.dtype, image.shape, quantization)),
        constant(weights, dtype, quantization),
        encoding=Encoding(image.dtype, quantization) if quantization else None,
    )
    program, call = Program(net.finish([y]), [backend]), Call({}, [])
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


if __name__ == "__main__":
    main()
