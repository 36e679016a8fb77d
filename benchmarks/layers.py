"""Race single layers and small loops on the cpu backend against ONNX Runtime, on one thread.

NAMES keeps the cases whose name has one of them.
"""

import re
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import click
import onnx
from layer_cases import CASES, Arrays
from race import Infer, distance, start_onnxruntime

import nncli

BURST_SECONDS = 0.03
# Quantizing an input to bytes, or rounding to float16, may tip some values.
MOST_DISTANCE = 5e-3


def save(text: str, arrays: Arrays, path: Path) -> Arrays:
    """Write a case's model, and return its feeds."""
    outputs = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", text)))
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} case () => ({outputs}) {{ {text} }}")
    for name, array in arrays.items():
        if name.islower():
            dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return {name: array for name, array in arrays.items() if name.islower()}


def burst(infer: Infer) -> float:
    """Return the median microseconds of a call."""
    count = max(int(BURST_SECONDS / timeit.timeit(infer, number=1)), 3)
    return median(timeit.repeat(infer, number=1, repeat=count)) * 1e6


def race(name: str, path: Path, rounds: int) -> float:
    feeds = save(*CASES[name], path)
    run = partial(nncli.load(path, threads=1, backends=["cpu"]).run, feeds)
    peer = start_onnxruntime(path, 1, feeds)
    if not (apart := distance(list(run().values()), peer())) <= MOST_DISTANCE:
        raise click.ClickException(f"{name}: the outputs differ by {apart:.1e}")
    times = [(burst(lambda: list(run().values())), burst(peer)) for _ in range(rounds)]
    speedup = median(theirs / ours for ours, theirs in times)
    ours, theirs = map(median, zip(*times, strict=True))
    click.echo(f"{speedup:6.2f}x {name:45} {ours:9.1f} µs against {theirs:9.1f}")
    return speedup


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--rounds", default=7, type=click.IntRange(1), show_default=True)
def main(names: tuple[str, ...], rounds: int) -> None:
    chosen = [name for name in CASES if not names or any(part in name for part in names)]
    if not chosen:
        raise click.UsageError("no case has such a name")
    with tempfile.TemporaryDirectory() as folder:
        speedups = [race(name, Path(folder, "case.onnx"), rounds) for name in chosen]
    mean, worst = geometric_mean(speedups), min(speedups)
    click.echo(f"{len(speedups)} cases: geometric mean {mean:.2f}x, worst {worst:.2f}x")


if __name__ == "__main__":
    main()
