"""Measure how load time and memory grow with a model.

Each figure comes from a fresh process, and needs Linux.
"""

import gc
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

import nncli

WIDTH = 16
# A layer is an operator and the tensors that it reads. Tensor 0 is the input, and tensor n is the
# nth layer's output.
Layer = tuple[str, list[int]]


def chain(count: int) -> Iterator[Layer]:
    for at in range(count):
        yield "Tanh" if at % 2 else "MatMul", [at]


def residual(count: int) -> Iterator[Layer]:
    for at in range(0, count - 3, 4):
        yield from [("MatMul", [at]), ("Tanh", [at + 1]), ("MatMul", [at + 2])]
        yield "Add", [at, at + 3]


def wide(count: int) -> Iterator[Layer]:
    """Yield branches that all read the input, and are alive at once."""
    for at in range(0, count, 2):
        yield from [("MatMul", [0]), ("Tanh", [at + 1])]
    yield "Concat", list(range(2, count + 1, 2))


def skips(count: int) -> Iterator[Layer]:
    """Yield layers whose second half reads the first half's tensors in reverse, as in a U-Net."""
    yield from chain(count // 2)
    for at in range(count // 2, count):
        yield "Add", [at, count - 1 - at]


def folding(count: int) -> Iterator[Layer]:
    """Yield layers that the optimizer can merge into one."""
    yield "MatMul", [0]
    for at in range(1, count):
        yield "Mul", [at]


def fallback(count: int) -> Iterator[Layer]:
    """Yield layers of which every other runs on the reference backend, so each is a segment."""
    for at in range(count):
        yield "Sign" if at % 2 else "MatMul", [at]


def constant_of(operator: str, random: np.random.Generator) -> list[np.ndarray]:
    rank = {"MatMul": 2, "Mul": 1}.get(operator)
    return [random.random([WIDTH] * rank, np.float32)] if rank else []


def save_onnx(path: Path, nodes: list[Any], weights: list[Any], width: int) -> None:
    x = helper.make_tensor_value_info("0", onnx.TensorProto.FLOAT, [1, width])
    y = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, "graph", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)


def write_onnx(path: Path, layers: Iterator[Layer]) -> None:
    nodes, weights, random = [], [], np.random.default_rng(0)
    for at, (operator, reads) in enumerate(layers, 1):
        constants = [numpy_helper.from_array(w, f"w{at}") for w in constant_of(operator, random)]
        names = [*map(str, reads), *(tensor.name for tensor in constants)]
        options: dict[str, Any] = {"axis": 0} if operator == "Concat" else {}
        nodes.append(helper.make_node(operator, names, [str(at)], **options))
        weights += constants
    save_onnx(path, nodes, weights, WIDTH)


def write_tflite(path: Path, layers: Iterator[Layer]) -> None:
    def table(kind: str, **fields: Any) -> Any:
        made = getattr(schema, f"{kind}T")()
        vars(made).update(fields)
        return made

    def tensor(shape: tuple[int, ...], buffer: int = 0) -> int:
        tensors.append(table("Tensor", name=str(len(tensors)), shape=shape, buffer=buffer))
        return len(tensors) - 1

    codes = {"Add": 0, "Concat": 2, "MatMul": 9, "Mul": 18, "Sign": 158, "Tanh": 28}
    tensors: list[Any] = []
    buffers, operators, random = [table("Buffer")], [], np.random.default_rng(0)
    results = [tensor((1, WIDTH))]
    for operator, reads in layers:
        inputs = [results[at] for at in reads]
        for weights in constant_of(operator, random):
            inputs.append(tensor(weights.shape, len(buffers)))
            buffers.append(table("Buffer", data=weights.ravel().view(np.uint8)))
        results.append(tensor((len(reads) if operator == "Concat" else 1, WIDTH)))
        index = list(codes).index(operator)
        operators.append(table("Operator", opcodeIndex=index, inputs=inputs, outputs=results[-1:]))
    graph = table(
        "SubGraph", tensors=tensors, operators=operators, inputs=[0], outputs=results[-1:]
    )
    known = [
        table("OperatorCode", builtinCode=n, deprecatedBuiltinCode=min(n, 127))
        for n in codes.values()
    ]
    model = table("Model", version=3, subgraphs=[graph], buffers=buffers, operatorCodes=known)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


def write_external(path: Path, size: int, width: int, operator: str) -> int:
    """Write square matrices of about `size` bytes in all to a file, and return their bytes."""
    matrix = np.random.default_rng(0).standard_normal((width, width), np.float32) / width**0.5
    options: dict[str, Any] = {"transB": 1, "alpha": 0.5} if operator == "Gemm" else {}
    nodes, weights = [], []
    with path.with_name("weights").open("wb") as file:
        for at in range(max(round(size / matrix.nbytes), 1)):
            tensor = onnx.TensorProto(name=f"w{at}", data_type=1, dims=matrix.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            entries = {"location": "weights", "offset": file.tell(), "length": matrix.nbytes}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
            matrix[0, 0] += 0.001  # Equal weights would be stored once.
            file.write(matrix.data)
            weights.append(tensor)
            nodes.append(helper.make_node(operator, [f"{at}", f"w{at}"], [f"m{at}"], **options))
            nodes.append(helper.make_node("Tanh", [f"m{at}"], [f"{at + 1}"]))
    save_onnx(path, nodes, weights, width)
    return len(weights) * int(matrix.nbytes)


def status(field: str) -> int:
    """Return a field of this process's status, in which memory is in KiB."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def load_and_run(path: Path, threads: int = 1) -> nncli.Network:
    network = nncli.load(path, threads=threads)
    (port,) = network.inputs
    shape = [size if isinstance(size, int) else 64 for size in port.shape or ()]
    network.run({port.name: np.ones(shape, port.dtype)})
    return network


def cost(path: Path, warm_up: Path) -> tuple[float, int]:
    """Return the processor time and the peak of resident bytes that loading and one run add."""
    load_and_run(warm_up)
    before, start = status("VmRSS"), time.process_time()
    load_and_run(path)
    return time.process_time() - start, (status("VmHWM") - before) * 1024


def leftovers(path: Path, times: int) -> list[int]:
    """Return the resident KiB, threads and open files gained after the first hundred loads."""

    def after(count: int) -> list[int]:
        for _ in range(count):
            load_and_run(path, threads=2)
        gc.collect()
        return [status("VmRSS"), status("Threads"), len(os.listdir("/proc/self/fd"))]

    return [last - first for first, last in zip(after(100), after(times), strict=True)]


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


GRAPHS = {graph.__name__: graph for graph in (chain, residual, wide, skips, folding, fallback)}


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("graphs", nargs=-1, type=click.Choice(list(GRAPHS)))
def layers(graphs: tuple[str, ...]) -> None:
    """Load and run graphs of 1,000 and of 10,000 layers."""
    with tempfile.TemporaryDirectory() as folder:
        for name in graphs or GRAPHS:
            for form, write in [("onnx", write_onnx), ("tflite", write_tflite)]:
                paths = {count: Path(folder, f"{count}.{form}") for count in (8, 1000, 10_000)}
                for count, path in paths.items():
                    write(path, GRAPHS[name](count))
                small, large = (afresh(cost, paths[count], paths[8]) for count in (1000, 10_000))
                print(
                    f"{name:9}{form:7}{small[0]:5.2f} s ->{large[0]:6.2f} s"
                    f"{small[1] / 1e6:7.1f} MB ->{large[1] / 1e6:6.1f} MB"
                )


@main.command()
@click.option("--gigabytes", default=3.0, show_default=True)
@click.option("--width", default=4096, show_default=True, help="Of each square matrix.")
def weights(gigabytes: float, width: int) -> None:
    """Load and run an ONNX model whose weights are in another file."""
    with tempfile.TemporaryDirectory() as folder:
        path, warm_up = Path(folder, "large.onnx"), Path(folder, "small.onnx")
        write_onnx(warm_up, chain(8))
        for operator in ("MatMul", "Gemm"):
            size = write_external(path, int(gigabytes * 1e9), width, operator)
            seconds, peak = afresh(cost, path, warm_up)
            print(f"{operator:7}{size / 1e9:.2f} GB: {peak / size:.2f} copies, {seconds:.1f} s")


@main.command()
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--times", default=1000, show_default=True)
def reloads(models: tuple[Path, ...], times: int) -> None:
    """Load, run and drop each model many times."""
    for path in models:
        memory, threads, files = afresh(leftovers, path, times)
        print(f"{path.name}: {memory:+} KiB, {threads:+} threads, {files:+} open files")


if __name__ == "__main__":
    main()
