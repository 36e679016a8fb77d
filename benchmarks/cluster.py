"""Time `nncli run` on a folder of photos with one worker and with two, start-up included."""

import json
import shutil
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import click


def timed_rows(model: Path, folder: Path, workers: int) -> tuple[float, list[object]]:
    """Return a run's seconds, and its rows without their times. 0 workers is a local run."""
    rows = folder.with_name("rows.jsonl")
    command = [sys.executable, "-m", "nncli", "run", model, "-i", folder, "-o", rows, "--threads=1"]
    start = perf_counter()
    subprocess.run(
        [*map(str, command), *[f"--workers={workers}"] * bool(workers)],
        check=True,
        capture_output=True,
    )
    seconds = perf_counter() - start
    return seconds, [json.loads(line) | {"time_ms": 0} for line in rows.read_text().splitlines()]


@click.command()
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("photos", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=1500, show_default=True, help="The photos are copied to so many.")
@click.option("--workers", "counts", multiple=True, default=(0, 1, 2), show_default=True)
def main(model: Path, photos: tuple[Path, ...], count: int, counts: tuple[int, ...]) -> None:
    """Run MODEL on copies of PHOTOS, with one thread for each worker, and compare the rows."""
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch, "photos")).mkdir()
        for number, photo in zip(range(count), cycle(photos)):
            shutil.copy(photo, folder / f"{number}{photo.suffix}")
        runs = {workers: timed_rows(model, folder, workers) for workers in counts}
    first_seconds, first_rows = runs[counts[0]]
    for workers, (seconds, rows) in runs.items():
        name = f"--workers {workers}" if workers else "local"
        speed = f"{count / seconds:.1f} photos a second, {first_seconds / seconds:.2f}x"
        verdict = "the same rows" if rows == first_rows else "OTHER ROWS"
        print(f"{name}: {seconds:.1f} s, {speed}; {verdict}")


if __name__ == "__main__":
    main()
