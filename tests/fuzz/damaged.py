"""Gives `nncli run` cut and damaged copies: `python tests/fuzz/damaged.py FOLDER --copies 1000`.

Each must end in a result or in one message, within the time and the memory.
"""

import argparse
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from mutations import overwrite

import nncli.cli.run
import nncli.parsers.onnx
import nncli.parsers.tflite
from nncli.cli.exits import INTERNAL

SECONDS, ADDRESS_SPACE = 20, 8 * 2**30
_CHUNK = 32


def structure_of(data):
    """Guess where the tables and names lie: weights have few zeros, small numbers or letters."""
    chunks = np.frombuffer(data, np.uint8, len(data) // _CHUNK * _CHUNK).reshape(-1, _CHUNK)
    small, letters = (chunks < 32).mean(1), ((chunks >= 46) & (chunks < 123)).mean(1)
    plain = (small + letters > 0.9) & (chunks.max(1) > 0) & (small > 0.05)
    return (np.flatnonzero(plain)[:, None] * _CHUNK + np.arange(_CHUNK)).ravel().tolist()


def damage(data, structure, rng):
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.choice([1, 1, 2, 4, 8])):
        data = overwrite(data, rng, structure if rng.random() < 0.9 else None)
    return data


def _child(model, log):
    code = 0
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    signal.alarm(SECONDS)
    try:
        nncli.cli.main(["run", str(model)])
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(code)


def outcome(model, log):
    """Run a model in a child process, and return "result" or "refusal" if all is well."""
    sys.stdout.flush()
    if not (child := os.fork()):
        _child(model, log)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    lines = log.read_text(errors="replace").splitlines()
    if code < 0:
        return "timeout" if code == -signal.SIGALRM else "crash"
    if code == INTERNAL or any(line.startswith("Traceback") for line in lines):
        return "traceback"
    if any("Warning: " in line and ".py:" in line for line in lines):
        return "warning"
    messages = sum(line.startswith("Error: ") for line in lines)
    return {(0, 0): "result", (1, 1): "refusal", (2, 1): "refusal"}.get((code, messages), "unclear")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .onnx and .tflite models")
    parser.add_argument("--copies", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--findings", type=Path, help="a folder for the copies that fail")
    arguments = parser.parse_args()
    models = sorted(p for p in arguments.folder.rglob("*") if p.suffix in (".onnx", ".tflite"))
    if not models:
        parser.error(f"there are no models in {arguments.folder}")
    tally, slowest = Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        for index, model in enumerate(models):
            data, copy = model.read_bytes(), Path(folder, model.name)
            structure = structure_of(data)
            for number in range(index, arguments.copies, len(models)):
                damaged = damage(data, structure, random.Random(f"{arguments.seed} {number}"))
                copy.write_bytes(damaged)
                start, verdict = time.perf_counter(), outcome(copy, log)
                slowest = max(slowest, time.perf_counter() - start)
                tally[verdict] += 1
                if verdict not in ("result", "refusal"):
                    print(f"{verdict}: copy {number}, of {model.name}\n{log.read_text()[-600:]}")
                    if arguments.findings:
                        arguments.findings.mkdir(parents=True, exist_ok=True)
                        (arguments.findings / f"{number}_{model.name}").write_bytes(damaged)
    counts = ", ".join(f"{verdict} {count}" for verdict, count in tally.most_common())
    print(f"{tally.total()} copies: {counts}. The slowest took {slowest:.1f} s.")
    return int(not tally.keys() <= {"result", "refusal"})


if __name__ == "__main__":
    sys.exit(main())
