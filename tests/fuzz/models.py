"""Fuzzes a load and a run: `python tests/fuzz/models.py onnx|tflite CORPUS [libFuzzer flags]`."""

import os
import random
import sys
import warnings

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads takes address space.

import atheris
import trial
from instrumenting import instrument
from mutations import mutate

DEFAULT_FLAGS = ["-timeout=20", "-rss_limit_mb=2048", "-max_len=16384", "-len_control=0"]


def main(format, *flags):
    def mutator(data, max_size, seed):
        rng = random.Random(seed)
        if rng.random() < 0.1:
            return atheris.Mutate(data, max_size)
        with trial.little_more_memory():
            return mutate(format, data, rng)[:max_size]

    instrument("nncli.parsers", "nncli.runtime")
    warnings.simplefilter("ignore")
    trial.cap_memory(4 * 2**30)
    atheris.Setup([sys.argv[0], *DEFAULT_FLAGS, *flags], _try, custom_mutator=mutator)
    atheris.Fuzz()


def _try(data):
    trial.try_model(data)  # The result is dropped, since libFuzzer gives it a meaning.


if __name__ == "__main__":
    main(*sys.argv[1:])
