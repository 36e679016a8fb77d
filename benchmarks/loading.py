"""Time `nncli.load` against ONNX Runtime's session, without the network cache and with it.

Each load is the first of a process that has imported its engine. --memory adds the memory that
one and four processes hold, by proportional set size, once each has run the model from the cache.
"""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from time import perf_counter

import click

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "models" / "digits_float.onnx"
PROCESSES = 4
_kept: list[object] = []


def load_seconds(path: Path, cache: str | None) -> float:
    """Return the time of a load, which is ONNX Runtime's if `cache` is None."""
    import onnxruntime

    import nncli

    onnxruntime.set_default_logger_severity(3)
    for model in (SAMPLE, path):
        start = perf_counter()
        if cache is None:
            _kept.append(onnxruntime.InferenceSession(model))
        else:
            _kept.append(nncli.load(model, cache=cache))
    return perf_counter() - start


def run_cached(path: Path, cache: str) -> None:
    import nncli
    from nncli._card import ModelCard
    from nncli._inputs import InputRequest
    from nncli._pipeline import Preparation

    network = nncli.load(path, cache=cache)
    network.run(Preparation(ModelCard(network._loaded.model)).first_inputs(InputRequest()).feeds)
    _kept.append(network)


def proportional_mib() -> float:
    return int(re.findall(r"Pss: +(\d+)", Path("/proc/self/smaps_rollup").read_text())[0]) / 1024


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def timed(path: Path, cache: str | None) -> float:
    with new_process() as process:
        return process.submit(load_seconds, path, cache).result()


def shared_mib(path: Path, cache: str, count: int) -> float:
    with ExitStack() as stack:
        processes = [stack.enter_context(new_process()) for _ in range(count)]
        for process in processes:
            process.submit(run_cached, path, cache).result()
        return sum(process.submit(proportional_mib).result() for process in processes)


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--rounds", default=3, show_default=True, help="The quickest one counts.")
@click.option("--memory", is_flag=True, help="Also measure the memory of several processes.")
def main(models: tuple[Path, ...], rounds: int, memory: bool) -> None:
    ratios = []
    for path in models:
        with TemporaryDirectory() as cache:
            timed(path, cache)
            times = [[timed(path, one) for one in (None, "", cache)] for _ in range(rounds)]
            peer, fresh, cached = map(min, zip(*times, strict=True))
            ratios.append((fresh / peer, cached / peer))
            print(f"{path.name:36} peer {peer:.2f} s, nncli {fresh:.2f} s, cached {cached:.2f} s")
            for count in (1, PROCESSES) if memory else ():
                print(f"  {count} cached: {shared_mib(path, cache, count):.0f} MiB")
    fresh, cached = map(geometric_mean, zip(*ratios, strict=True))
    print(f"As multiples of the peer's time: {fresh:.2f}, and {cached:.2f} from the cache")


if __name__ == "__main__":
    main()
