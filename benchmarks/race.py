"""Race nncli against LiteRT, ONNX Runtime and OpenVINO on your own model files.

A peer that is not installed, or that refuses a model, is left out of that model's row.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import click
import numpy as np

import nncli
from nncli._card import ModelCard
from nncli._inputs import InputRequest
from nncli._pipeline import Preparation

Feeds = dict[str, Any]
Infer = Callable[[], list[Any]]

BURST_SECONDS = 0.15
REST_SECONDS = 0.1  # This lets the last engine's threads stop spinning.


def start_nncli(path: Path, threads: int, feeds: Feeds) -> Infer:
    network = nncli.load(path, threads=threads)
    return lambda: list(network.run(feeds).values())


def start_litert(path: Path, threads: int, feeds: Feeds) -> Infer:
    from ai_edge_litert.interpreter import Interpreter

    engine = Interpreter(model_path=str(path), num_threads=threads)
    given = [(port["index"], feeds[port["name"]]) for port in engine.get_input_details()]
    wanted = [port["index"] for port in engine.get_output_details()]
    for index, array in given:
        engine.resize_tensor_input(index, array.shape)
    engine.allocate_tensors()

    def infer() -> list[Any]:
        for index, array in given:
            engine.set_tensor(index, array)
        engine.invoke()
        return list(map(engine.get_tensor, wanted))

    return infer


def start_onnxruntime(path: Path, threads: int, feeds: Feeds) -> Infer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    return partial(onnxruntime.InferenceSession(path, settings).run, None, feeds)


def start_openvino(path: Path, threads: int, feeds: Feeds) -> Infer:
    # Without this module, OpenVINO sends no reports.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    core.set_property("CPU", {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"})
    graph = core.read_model(path)
    if graph.is_dynamic():
        graph.reshape({name: array.shape for name, array in feeds.items()})
    request = core.compile_model(graph, "CPU").create_infer_request()
    return lambda: list(request.infer(feeds, share_inputs=True).values())


ENGINES = {
    "nncli": start_nncli,
    "litert": start_litert,
    "onnxruntime": start_onnxruntime,
    "openvino": start_openvino,
}
_started: list[Infer] = []  # Each engine's process has its own.


def start(engine: str, path: Path, threads: int, feeds: Feeds) -> list[Any]:
    _started.append(ENGINES[engine](path, threads, feeds))
    return _started[0]()


def burst() -> float:
    """Return the median milliseconds of a call."""
    stamps = [time.perf_counter()]
    while len(stamps) < 5 or stamps[-1] - stamps[0] < BURST_SECONDS:
        _started[0]()
        stamps.append(time.perf_counter())
    return float(np.median(np.diff(stamps)[1:])) * 1e3


def distance(ours: list[Any], theirs: list[Any]) -> float:
    """Return the largest L2 distance between two outputs, relative to the peer's norm."""
    pairs = [
        (np.ravel(a).astype(float), np.ravel(b).astype(float))
        for a, b in zip(ours, theirs, strict=True)
    ]
    return max(float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1)) for a, b in pairs)


def race(path: Path, request: InputRequest, threads: int, rounds: int) -> float | None:
    """Print the model's row, and return nncli's speed-up over the fastest peer."""
    feeds = Preparation(ModelCard(nncli.load(path)._loaded.model)).first_inputs(request).feeds
    with ExitStack() as stack:
        processes, outputs = {}, {}
        for engine in ENGINES:
            process = stack.enter_context(
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            )
            started = process.submit(start, engine, path, threads, feeds)
            if engine == "nncli" or started.exception() is None:
                processes[engine], outputs[engine] = process, started.result()
        times: dict[str, list[float]] = {engine: [] for engine in processes}
        for engine in [*processes] * rounds:
            time.sleep(REST_SECONDS)
            times[engine].append(processes[engine].submit(burst).result())
    cells = ", ".join(f"{engine} {median(ms):.4g} ms" for engine, ms in times.items())
    ours = np.array(times.pop("nncli"))
    if not times:
        click.echo(f"{path.name}: {cells}; no peer runs it")
        return None
    speedup, rival = min((float(np.median(ms / ours)), engine) for engine, ms in times.items())
    apart = distance(outputs["nncli"], outputs[rival])
    click.echo(f"{path.name}: {speedup:.2f}x {rival} ({cells}); outputs differ by {apart:.1e}")
    return speedup


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--input", "files", multiple=True, metavar="[NAME=]FILE", help="As for nncli run.")
@click.option("--threads", default=1, type=click.IntRange(1), show_default=True)
@click.option("--rounds", default=7, type=click.IntRange(1), show_default=True)
def main(models: tuple[Path, ...], files: tuple[str, ...], threads: int, rounds: int) -> None:
    try:
        speedups = [race(path, InputRequest(files), threads, rounds) for path in models]
    except nncli.Error as error:
        raise click.ClickException(str(error)) from None
    if raced := [speedup for speedup in speedups if speedup]:
        click.echo(f"Geometric mean {geometric_mean(raced):.2f}x, worst {min(raced):.2f}x")


if __name__ == "__main__":
    main()
