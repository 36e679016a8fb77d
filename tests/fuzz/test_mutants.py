"""Runs the fuzzing harnesses briefly and with fixed seeds, so that they keep working."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz.mutations import mutate
from fuzz.trial import try_model

from support import tflite_models as lite
from support.onnx_models import Fixed, normal, single_node

MODELS = Path(__file__).parents[2] / "models"
MUTANTS = 300


def onnx_seeds():
    image = normal(1, 2, 5, 5)
    cases = [
        single_node("Conv", image, Fixed(normal(4, 2, 3, 3)), Fixed(normal(4)), pads=[1] * 4),
        single_node("ConvTranspose", image, Fixed(normal(2, 3, 2, 2)), strides=[2, 2]),
        single_node("AveragePool", image, kernel_shape=[2, 2], strides=[2, 2]),
        single_node("Resize", image, None, Fixed([1, 1, 2, 2], np.float32), mode="linear"),
        single_node("Pad", image, Fixed([0, 0, 1, 1, 0, 0, 2, -1])),
        single_node("Gather", image, Fixed([1, 0]), axis=2),
        single_node("LSTM", normal(3, 1, 2), *[Fixed(normal(1, 8, 2))] * 2, hidden_size=2),
    ]
    return [model.SerializeToString() for model, _ in cases]


def tflite_seeds():
    lite.reseed()
    image, pixels = lite.fed(lite.floats(1, 5, 5, 2)), lite.fed(lite.codes(1, 5, 5, 2), 0.1)
    filters, strides = (
        lite.const(lite.codes(2, 3, 3, 2), [0.1, 0.2]),
        {"stride_h": 1, "stride_w": 2},
    )
    pool = lite.options("Pool2D", filter_height=2, filter_width=2, **strides)
    bytes_out = lite.result(np.int8, 0.1)
    ops = [
        lite.Op("CONV_2D", [pixels, filters, None], bytes_out, lite.options("Conv2D", **strides)),
        lite.Op("MAX_POOL_2D", [image], None, pool),
        lite.Op(
            "FULLY_CONNECTED", [image, lite.floats(3, 50)], None, lite.options("FullyConnected")
        ),
        lite.Op("PAD", [image, [[0, 0], [1, 1], [2, 0], [0, 1]]]),
        lite.Op("GATHER", [image, [1, 0]], None, lite.options("Gather", axis=1)),
        lite.Op("RESIZE_BILINEAR", [image, [7, 3]], None, lite.options("ResizeBilinear")),
    ]
    return [lite.pack(lite.assemble(lite.Graph(op))) for op in ops]


@pytest.mark.parametrize(("format", "build"), [("onnx", onnx_seeds), ("tflite", tflite_seeds)])
def test_a_mutant_runs_or_is_refused(format, build):
    seeds, rng = build(), random.Random(0)
    assert all(map(try_model, seeds))
    ran = sum(try_model(mutate(format, rng.choice(seeds), rng)) for _ in range(MUTANTS))
    # The mutants get past the parser, and are not all harmless.
    assert MUTANTS / 10 < ran < MUTANTS


@pytest.mark.skipif(sys.platform != "linux", reason="it caps the address space")
def test_damaged_copies_give_a_result_or_one_message():
    script = Path(__file__).with_name("damaged.py")
    command = [sys.executable, script, MODELS, "--copies", "10"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("10 copies: ")
