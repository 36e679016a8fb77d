"""Time `nncli run` on a folder of photos, with one worker and with two."""

import json
import shutil
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import click


class TimedRun(NamedTuple):
    seconds: float
    # This is the time until the first row, which is mostly start-up.
    first_row_seconds: float
    rows: list[object]

    @property
    def rate(self) -> float:
        return (len(self.rows) - 1) / (self.seconds - self.first_row_seconds)


def timed_run(model: Path, folder: Path, workers: int) -> TimedRun:
    """Time a whole process. With 0 workers it is a plain run."""
    command = [sys.executable, "-m", "nncli", "run", str(model), f"--input={folder}"]
    command += ["--threads=1", "--format=jsonl", *[f"--workers={workers}"] * bool(workers)]
    start = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        first, first_row_seconds = process.stdout.readline(), perf_counter() - start
        lines = [first, *process.stdout]
    seconds = perf_counter() - start
    if process.returncode:
        raise click.ClickException(f"{' '.join(command)} exited with {process.returncode}")
    return TimedRun(seconds, first_row_seconds, [json.loads(x) | {"time_ms": 0} for x in lines])


@click.command()
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("photos", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=1000, show_default=True, help="The photos are copied to so many.")
@click.option("--workers", "counts", multiple=True, default=(1, 2), help="0 is a plain run.")
def main(model: Path, photos: tuple[Path, ...], count: int, counts: tuple[int, ...]) -> None:
    """Run MODEL on copies of PHOTOS, with one thread for each worker, and compare the rows."""
    with TemporaryDirectory() as scratch:
        for number, photo in zip(range(count), cycle(photos)):
            shutil.copy(photo, Path(scratch, f"{number}{photo.suffix}"))
        first = None
        for workers in counts:
            run = timed_run(model, Path(scratch), workers)
            first = first or run
            whole = f"{run.seconds:.1f} s, {first.seconds / run.seconds:.2f}x"
            start = f"the first row at {run.first_row_seconds:.1f} s"
            rest = f"then {run.rate:.1f} a second, {run.rate / first.rate:.2f}x"
            rows = "the same rows" if run.rows == first.rows else "OTHER ROWS"
            print(f"--workers {workers}: {whole}; {start}, {rest}; {rows}", flush=True)


if __name__ == "__main__":
    main()
