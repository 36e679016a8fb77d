"""Mutates a corpus without stopping at a finding, and keeps one model for each kind of finding.

`python tests/fuzz/survey.py CORPUS FINDINGS --seconds 60`. It needs no atheris.
"""

import argparse
import faulthandler
import os
import random
import re
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads takes address space.

from mutations import mutate
from trial import cap_memory, try_model

SLOW_SECONDS, STUCK_SECONDS = 3, 8


class Slow(BaseException):
    pass


def _interrupt(*_):
    raise Slow


def _keep(findings, data, kind, details):
    path = findings / re.sub(r"\W+", "_", kind)
    if not path.exists():
        path.write_bytes(data)
        path.with_suffix(".txt").write_text(details)
        print(kind, details.strip().rpartition("\n")[2][:160], flush=True)


def keep_finding(findings, data, error):
    """Keep the first model for each type of exception and the line of nncli that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [f for f in frames if re.search(r"\b(nncli|runtime)/|trial", f.filename)][-1]
    kind = f"{type(error).__name__} {Path(last.filename).stem} {last.name} {last.lineno}"
    _keep(findings, data, kind, "".join(traceback.format_exception(error)))


def _work(corpus, findings, deadline):
    rng, count, ran = random.Random(), 0, 0
    cap_memory(2 * 2**30)
    signal.signal(signal.SIGALRM, _interrupt)
    faulthandler.enable(log := (findings / "last.txt").open("w"))
    while time.time() < deadline:
        data = rng.choice(corpus)
        for _ in range(8):  # A mutant that still runs is mutated further.
            mutant = mutate("tflite" if data[4:8] == b"TFL3" else "onnx", data, rng)
            (findings / "last").write_bytes(mutant)
            faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True, file=log)
            signal.alarm(SLOW_SECONDS)
            try:
                count += 1
                if try_model(mutant, strict=True):
                    data, ran = mutant, ran + 1
            except (Exception, Slow) as error:
                keep_finding(findings, mutant, error)
            signal.alarm(0)
    print(f"{count} models, of which {ran} ran", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, nargs="+")
    parser.add_argument("findings", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    corpus = [path.read_bytes() for folder in arguments.corpus for path in folder.iterdir()]
    findings, deadline = arguments.findings, time.time() + arguments.seconds
    findings.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    while time.time() < deadline:
        if not (child := os.fork()):
            _work(corpus, findings, deadline)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            details = (findings / "last.txt").read_text()
            place = re.search(r'(\w+)\.py", line \d+ in (\w+)', details)
            kind = f"died {status} {' '.join(place.groups()) if place else ''}"
            _keep(findings, (findings / "last").read_bytes(), kind, details)


if __name__ == "__main__":
    sys.exit(main())
