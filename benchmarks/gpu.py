"""Build nncli, check its opencl backend against reference, and time it beside PyTorch.

It makes a ResNet-50, a MobileNetV2 and a BERT-base with seeded weights, so it downloads no model.
It needs PyTorch and an OpenCL driver. With --wheels it needs no network either. PyTorch computes in
strict float32, on CUDA if it has that, and both times include the copies to and from the device.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

MOST_ERROR = 1e-3


class ModelSpec:
    """One description gives the ONNX model and the PyTorch function."""

    def __init__(self, dtype: str, shape: tuple[int, ...]) -> None:
        import numpy as np

        self.dtype, self.shape, self.rng = dtype, shape, np.random.default_rng(0)
        self.weights: dict[str, Any] = {}
        self.nodes: list[tuple[str, list[str], dict[str, Any]]] = []

    def constant(self, array: Any) -> str:
        self.weights[name := f"w{len(self.weights)}"] = array
        return name

    def random(self, spread: float, *shape: int) -> str:
        return self.constant(self.rng.standard_normal(shape, "float32") * spread)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append((operator, list(inputs), attributes))
        return f"t{len(self.nodes) - 1}"

    def conv(
        self, x: str, depth: int, filters: int, side: int, stride: int = 1, group: int = 1
    ) -> str:
        """Add a convolution with a bias, as a folded batch norm leaves it."""
        weights = self.random((depth * side * side) ** -0.5, filters, depth, side, side)
        window = {"strides": [stride] * 2, "pads": [side // 2] * 4, "group": group}
        return self.add("Conv", x, weights, self.random(0.1, filters), **window)

    def dense(self, x: str, depth: int, columns: int) -> str:
        product = self.add("MatMul", x, self.random(depth**-0.5, depth, columns))
        return self.add("Add", product, self.random(0.1, columns))

    def classify(self, x: str, depth: int) -> None:
        self.dense(self.add("Flatten", self.add("GlobalAveragePool", x)), depth, 1000)

    def onnx_file(self) -> bytes:
        import numpy as np
        from onnx import helper, numpy_helper

        nodes = [
            helper.make_node(operator, inputs, [f"t{at}"], **attributes)
            for at, (operator, inputs, attributes) in enumerate(self.nodes)
        ]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        inputs = [helper.make_tensor_value_info("x", kind, ["batch", *self.shape])]
        outputs = [helper.make_empty_tensor_value_info(nodes[-1].output[0])]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        graph = helper.make_graph(nodes, "model", inputs, outputs, weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
        return bytes(model.SerializeToString())

    def in_torch(self, device: str) -> Callable[[Any], Any]:
        import torch
        from torch.nn import functional

        operators: dict[str, Callable[..., Any]] = {
            "Conv": lambda x, w, b, strides, pads, group: functional.conv2d(
                x, w, b, strides, pads[0], 1, group
            ),
            "MaxPool": lambda x, kernel_shape, strides, pads: functional.max_pool2d(
                x, kernel_shape, strides, pads[0]
            ),
            "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
            "Flatten": lambda x: x.flatten(1),
            "Gather": lambda table, ids: table[ids],
            "LayerNormalization": lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
            "Reshape": lambda x, shape: x.reshape(shape),
            "Transpose": lambda x, perm: x.permute(perm),
            "Softmax": lambda x: x.softmax(-1),
            "Clip": torch.clamp,
            "Relu": torch.relu,
            "Gelu": functional.gelu,
            "Add": torch.add,
            "Mul": torch.mul,
            "MatMul": torch.matmul,
        }
        weights = {
            name: torch.tensor(x, device=device) if x.ndim and x.dtype.kind == "f" else x.tolist()
            for name, x in self.weights.items()
        }

        def run(x: Any) -> Any:
            values = weights | {"x": torch.from_numpy(x).to(device)}
            for at, (operator, inputs, attributes) in enumerate(self.nodes):
                values[f"t{at}"] = y = operators[operator](*map(values.get, inputs), **attributes)
            return y.cpu().numpy()

        return run


def resnet50() -> ModelSpec:
    g, depth = ModelSpec("float32", (3, 224, 224)), 64
    x = g.add("Relu", g.conv("x", 3, 64, 7, 2))
    x = g.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g.add("Relu", g.conv(x, depth, width, 1))
            y = g.conv(g.add("Relu", g.conv(y, width, width, 3, stride)), width, 4 * width, 1)
            x = x if block else g.conv(x, depth, 4 * width, 1, stride)
            x, depth = g.add("Relu", g.add("Add", x, y)), 4 * width
    g.classify(x, depth)
    return g


def mobilenet_v2() -> ModelSpec:
    import numpy as np

    g, depth = ModelSpec("float32", (3, 224, 224)), 32
    bounds = [g.constant(np.array(bound, np.float32)) for bound in (0, 6)]
    x = g.add("Clip", g.conv("x", 3, 32, 3, 2), *bounds)
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for width, blocks, stride in stages:
        for block in range(blocks):
            wide = depth if width == 16 else 6 * depth
            y = x if width == 16 else g.add("Clip", g.conv(x, depth, wide, 1), *bounds)
            y = g.add("Clip", g.conv(y, 1, wide, 3, 1 if block else stride, wide), *bounds)
            y, depth = g.conv(y, wide, width, 1), width
            x = g.add("Add", x, y) if block else y
    g.classify(g.add("Clip", g.conv(x, depth, 1280, 1), *bounds), 1280)
    return g


def bert() -> ModelSpec:
    import numpy as np

    g, size = ModelSpec("int64", (128,)), 768
    split, joined = (g.constant(np.array(shape)) for shape in ([-1, 128, 12, 64], [-1, 128, size]))
    scale = g.constant(np.array(1 / 8, np.float32))

    def normalized(x: str, y: str) -> str:
        factors = g.constant(np.ones(size, np.float32)), g.random(0.1, size)
        return g.add("LayerNormalization", g.add("Add", x, y), *factors)

    def heads(x: str, *order: int) -> str:
        return g.add("Transpose", g.add("Reshape", g.dense(x, size, size), split), perm=order)

    x = normalized(g.add("Gather", g.random(1, 30522, size), "x"), g.random(1, 128, size))
    for _ in range(12):
        scores = g.add("Mul", g.add("MatMul", heads(x, 0, 2, 1, 3), heads(x, 0, 2, 3, 1)), scale)
        y = g.add("MatMul", g.add("Softmax", scores), heads(x, 0, 2, 1, 3))
        y = g.add("Reshape", g.add("Transpose", y, perm=[0, 2, 1, 3]), joined)
        x = normalized(x, g.dense(y, size, size))
        x = normalized(x, g.dense(g.add("Gelu", g.dense(x, size, 4 * size)), 4 * size, size))
    return g


MODELS = {make.__name__: make for make in (resnet50, mobilenet_v2, bert)}


def seconds(run: Callable[[Any], Any], x: Any, runs: int) -> float:
    times = []
    for _ in range(runs + 1):  # The first run compiles.
        start = time.perf_counter()
        run(x)
        times.append(time.perf_counter() - start)
    return median(times[1:])


def race(name: str, options: argparse.Namespace) -> bool:
    """Print the times of one model, and return whether the results agree."""
    import numpy as np
    import torch

    import nncli

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    graph, device = MODELS[name](), "cuda" if torch.cuda.is_available() else "cpu"
    file, theirs = graph.onnx_file(), graph.in_torch(device)
    network = nncli.load(file, backends=["opencl"], device=options.device)

    def ours(x: Any, on: nncli.Network = network) -> Any:
        return next(iter(on.run({"x": x}).values()))

    highest = 30522 if graph.dtype == "int64" else 1
    items = (graph.rng.random((max(options.batches), *graph.shape)) * highest).astype(graph.dtype)
    expected, agrees = ours(items[:1], nncli.load(file, backends=["reference"])), True
    for batch in options.batches:
        x = items[:batch]
        errors = [
            np.linalg.norm(run(x)[:1] - expected) / np.linalg.norm(expected)
            for run in (ours, theirs)
        ]
        agrees &= bool(np.max(errors) <= MOST_ERROR)
        opencl_ms, torch_ms = (seconds(run, x, options.runs) * 1e3 for run in (ours, theirs))
        print(
            f"{name:12} batch {batch:2}: opencl {opencl_ms:.2f} ms, "
            f"PyTorch on {device} {torch_ms:.2f} ms, {opencl_ms / torch_ms:5.2f} times as long; "
            f"{errors[0]:.0e} and {errors[1]:.0e} from reference"
        )
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--device", help="as in `nncli backends`")
    parser.add_argument("--wheels", metavar="DIR", help="install only from this folder of wheels")
    parser.add_argument("--installed", action="store_true", help="use the nncli that is installed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.installed:
            source = f"{Path(__file__).absolute().parents[1]}[opencl]"
            offline = ["--no-index", "--find-links", options.wheels] if options.wheels else []
            install = ["-m", "pip", "install", "--quiet", "--target", folder, *offline, source]
            subprocess.run([sys.executable, *install], check=True)
            sys.path.insert(0, folder)
        results = [race(name, options) for name in options.models]
    sys.exit(0 if all(results) else "A result is too far from the reference backend's.")


if __name__ == "__main__":
    main()
