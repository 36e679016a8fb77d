"""Set several callers of one network against one caller. Each computes on its own thread alone."""

from pathlib import Path
from statistics import median

import click
import numpy as np

from nncli._api import options_for, parser_for
from nncli._card import ModelCard
from nncli._inputs import InputRequest
from nncli._pipeline import Preparation
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.profiling.profiler import CallerTimes, measure_callers

WARMUP = 3


def rate(loads: list[CallerTimes]) -> float:
    return median(len(load.seconds) / load.total_seconds for load in loads)


def describe(loads: list[CallerTimes]) -> str:
    middle, tail = np.percentile([time for load in loads for time in load.seconds], [50, 99]) * 1e3
    times = f"median {middle:.3f} ms, p99 {tail:.3f} ms"
    return f"  {loads[0].callers} at once: {rate(loads):,.1f} runs a second, {times}"


@click.command()
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--callers", type=click.IntRange(min=2), default=2, show_default=True)
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
def main(models: tuple[Path, ...], callers: int, rounds: int) -> None:
    """Time one caller for a second and then several, in each round."""
    for path in models:
        network = LoadedNetwork(parser_for(path), options_for(threads=1))
        feeds = Preparation(ModelCard(network.model)).first_inputs(InputRequest()).feeds
        alone, together = [], []
        for _ in range(rounds):
            alone.append(measure_callers(network, feeds, 1, WARMUP))
            together.append(measure_callers(network, feeds, callers, WARMUP))
        print(f"{path.name}: {rate(together) / rate(alone):.2f} times the throughput")
        print(describe(alone), describe(together), sep="\n")


if __name__ == "__main__":
    main()
