"""Run real applications on their own engine and under `nncli exec`, on inputs that are all new.

Install them first: rapidocr, fastembed, piper-tts and openwakeword, with onnxruntime. openwakeword
0.6 also needs pyopen-wakeword and ai-edge-litert. NAMES keeps some of them.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np
from application_jobs import JOBS

MOST_DISTANCE = 1e-3


def run(name: str, *launcher: str) -> list[Any]:
    """The seconds, then each result."""
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "results.npz"), Path(__file__).with_name("application_jobs.py")
        command = [sys.executable, *launcher, str(script), name, str(path)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise click.ClickException(f"{name} failed:\n{done.stderr}")
        with np.load(path) as saved:
            return list(saved.values())


def distance(ours: Any, theirs: Any) -> float:
    if ours.shape != theirs.shape or ours.dtype.kind == "U":
        return 0 if np.array_equal(ours, theirs) else np.inf
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(JOBS)))
@click.option("--rounds", default=3, show_default=True)
def main(names: tuple[str, ...], rounds: int) -> None:
    passed = True
    for name in names or JOBS:
        pairs = [(run(name, "-m", "nncli", "exec"), run(name)) for _ in range(rounds)]
        speedup = median(theirs[0] / ours[0] for ours, theirs in pairs)
        ours, theirs = pairs[-1]
        apart = np.max(list(map(distance, ours[1:], theirs[1:])))
        click.echo(
            f"{speedup:5.2f}x {name:13} {ours[0]:6.2f} s against {theirs[0]:6.2f}, "
            f"results at most {apart:.1e} apart"
        )
        passed &= speedup >= 1 and apart <= MOST_DISTANCE
    sys.exit(not passed)


if __name__ == "__main__":
    main()
