"""Run real applications on their own engine and under `nncli exec`, on inputs that are all new.

Install them first: rapidocr, fastembed, piper-tts, openwakeword, kokoro-onnx and optimum-onnx, with
onnxruntime. openwakeword 0.6 also needs pyopen-wakeword and ai-edge-litert. NAMES keeps some of
them. The two alternate, and the speed-up is the median of the rounds' ratios.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import click
import numpy as np
from application_jobs import JOBS, READY, ROUNDS

MOST_DISTANCE = 1e-3
# Kokoro magnifies rounding errors, as its job explains. A wrong phase moves it by a fifth.
MOST_DISTANCES = {"kokoro": 0.1}


def race(name: str, folder: Path) -> list[list[Any]]:
    """Return each round's seconds and then each result, for nncli and then for the peer."""
    script = str(Path(__file__).with_name("application_jobs.py"))
    launchers = {folder / "ours.npz": ["-m", "nncli", "exec"], folder / "theirs.npz": []}
    with ExitStack() as stack:
        commands = ([sys.executable, *how, script, name, str(to)] for to, how in launchers.items())
        jobs = [stack.enter_context(Popen(c, stdin=PIPE, stdout=PIPE, text=True)) for c in commands]
        for job in jobs:
            wait_for(job)
        for job in jobs * ROUNDS:
            time.sleep(0.1)  # This waits until the other's threads have stopped spinning.
            print(file=job.stdin, flush=True)
            wait_for(job)
        for job in jobs:
            job.communicate("\n")
    return [list(np.load(path).values()) for path in launchers]


def wait_for(job: "Popen[str]") -> None:
    if READY not in map(str.strip, job.stdout or ()):
        raise click.ClickException("the application failed")


def distance(ours: Any, theirs: Any) -> float:
    if ours.shape != theirs.shape or ours.dtype.kind == "U":
        return 0 if np.array_equal(ours, theirs) else np.inf
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(JOBS)))
def main(names: tuple[str, ...]) -> None:
    passed = True
    for name in names or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = race(name, Path(folder))
        speedup = np.median(theirs[0] / ours[0])
        apart = np.max(list(map(distance, ours[1:], theirs[1:])))
        click.echo(
            f"{speedup:5.2f}x {name:13} {ours[0].sum():6.2f} s against {theirs[0].sum():6.2f}, "
            f"results at most {apart:.1e} apart"
        )
        passed &= speedup >= 1 and apart <= MOST_DISTANCES.get(name, MOST_DISTANCE)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
