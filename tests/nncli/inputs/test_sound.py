"""Test sounds: their formats and rates, windows with state, timelines, and saved waveforms."""

import csv
from pathlib import Path

import numpy as np
import pytest
import soundfile

from support import tflite_models as tflite
from support.commands import nncli, nncli_json, refusal, write_identity, write_model

pytestmark = pytest.mark.usefixtures("in_tmp_path")
# The running sum of its input, by way of a state. The score has the state's type and shape.
SUMMING = """(float[1, 4] x, float[1, 1] {0}) => ({2}) {{
    own = ReduceSum(x) {1} = Add(own, {0}) y = Mul({1}, {1}) }}"""
VOICE = """(float[n, t] x, float[2, n, 3] state, int64 sr) => (float[n, 1] y, float[2, n, 3] stateN)
    <int64 usual = {16000}, int64[1] axis = {1}> {
    loud = Abs(x) peak = ReduceMax(loud, axis) stateN = Identity(state)
    same = Equal(sr, usual) factor = Cast <to = 1> (same) y = Mul(peak, factor) }"""


SLOW = "--rate", 4  # the rate of the shortest test sounds


def sound(samples, rate=4, name="x.wav"):
    soundfile.write(name, np.float32(samples), rate, "FLOAT" if name.endswith("wav") else None)
    return name


def tone(rate, seconds=1):
    return 0.5 * np.sin(2 * np.pi * 1000 * np.arange(int(rate * seconds)) / rate)


def values(run):
    return [np.ravel(row["outputs"][0]["values"]).tolist() for row in run["rows"]]


def stretches(run):
    return [(one["start"], one["end"], one["label"]) for one in run["timeline"]]


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
def test_each_format_is_resampled_to_the_rate_of_the_model(tmp_path, suffix):
    Path(sound(np.stack([tone(44100)] * 2, 1), 44100, f"x.{suffix}")).rename("recording")
    model = write_identity(tmp_path, "float[1, 16000]", sample_rate="16000")
    nncli("run", model, "-i", "recording", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0, 800:-800], tone(16000)[800:-800], atol=0.04)


def test_the_rate_comes_from_an_option_a_typed_input_or_the_graph(tmp_path):
    def shape(*arguments):
        run = nncli_json("run", *arguments, "-i", sound(tone(48000, 0.25), 48000))
        return run["inputs"][0]["shape"]

    plain = write_identity(tmp_path, "float[n]")
    assert shape(plain, "--rate", 8000) == [2000]
    assert "is at 48000 Hz" in refusal("run", plain, "-i", "x.wav")
    voice = write_model(tmp_path, VOICE)
    assert (shape(voice), shape(voice, "-i", "sr=8000")) == ([1, 4000], [1, 2000])
    assert "--rate is 100" in refusal("run", voice, "-i", "x.wav", "-i", "sr=8000", "--rate", 100)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"\0\0\0\x20ftypM4A " + bytes(40), "damaged"),
        (b"fLaC\0" + bytes(9), "damaged"),
        (b"OggS\0" + bytes(9), "damaged"),
    ],
)
def test_other_sounds_are_refused_with_the_cause(tmp_path, contents, cause):
    Path("x").write_bytes(contents)
    assert cause in refusal("run", write_identity(tmp_path, "float[4]"), "-i", "x")


def test_a_long_recording_is_heard_whole_in_a_folder_too(tmp_path):
    Path("all").mkdir()
    sound([1] * 4, name="all/1.wav"), sound([2] * 4 + [3] * 5, name="all/2.wav")
    run = "run", write_identity(tmp_path, "float[4]"), "-i", "all", *SLOW
    assert values(nncli_json(*run, "-o", "gold.jsonl")) == [[1] * 4, [2] * 4, [3] * 4, [3, 0, 0, 0]]
    nncli(*run, "--expect", "gold.jsonl")
    sound([2] * 4, name="all/2.wav")
    assert "did not run whole" in nncli(*run, "--expect", "gold.jsonl", code=1).stderr
    voice = write_model(tmp_path, VOICE), "-i", sound(tone(16000), 16000)
    assert len(nncli_json("run", *voice)["rows"]) == 32


@pytest.mark.parametrize(
    ("state", "result", "outputs"),
    [
        ("h_in", "h_out", "float[1, 1] h_out, float[1, 1] y"),
        ("input_5", "stack", "float[1, 1] y, float[1, 1] stack"),
    ],
    ids=["by name", "by order"],
)
def test_state_is_carried_between_windows(tmp_path, state, result, outputs):
    model = write_model(tmp_path, SUMMING.format(state, result, outputs))
    run = "run", model, "-i", sound([1] * 10), *SLOW
    rows = nncli_json(*run)
    assert values(rows) == [[16], [64], [100]]
    assert [(row["start"], row["end"]) for row in rows["rows"]] == [(0, 1), (1, 2), (2, 2.5)]
    assert values(nncli_json(*run, "--check-finite")) == values(rows)
    assert values(nncli_json(*run, "--carry", f"y={state}")) == [[4], [20], [402]]
    assert values(nncli_json(*run, "--hop", 3)) == [[9], [49], [121], [169]]


def test_a_state_may_be_the_only_output(tmp_path):
    model = write_model(tmp_path, SUMMING.format("total", "new_total", "float[1, 1] new_total"))
    assert values(nncli_json("run", model, "-i", sound([1] * 8), *SLOW)) == [[4], [8]]


def test_variables_go_on_within_a_file_and_start_afresh_for_the_next():
    handle, old, new = tflite.handle(), tflite.result(shape=(4,)), tflite.result(shape=(4,))
    first, named = tflite.handle(), tflite.options("VarHandle", shared_name="sum")
    main = tflite.Graph(
        tflite.Op("CALL_ONCE", [], [], tflite.options("CallOnce", init_subgraph_index=1)),
        tflite.Op("VAR_HANDLE", [], handle, named),
        tflite.Op("READ_VARIABLE", [handle], old),
        tflite.Op("ADD", [old, tflite.fed([0.0] * 4)], new),
        tflite.Op("ASSIGN_VARIABLE", [handle, new], []),
        outputs=[new],
    )
    start = (
        tflite.Op("VAR_HANDLE", [], first, named),
        tflite.Op("ASSIGN_VARIABLE", [first, [0.0] * 4], []),
    )
    Path("all").mkdir()
    sound([1] * 8, name="all/1.wav"), sound([1] * 4, name="all/2.wav")
    run = nncli_json(
        "run", tflite.save(main, tflite.Graph(*start)), "-i", "all", "--windows", *SLOW
    )
    assert values(run) == [[1] * 4, [2] * 4, [1] * 4]


def test_a_timeline_joins_the_windows_of_one_class(tmp_path):
    graph = """(float[4] x) => (float[2] y) { up = ReduceMean(x) down = Neg(up)
        y = Concat <axis = 0> (down, up) }"""
    model = write_model(tmp_path, graph, labels="low\nhigh")
    run = "run", model, "-i", sound([-1] * 8 + [1] * 6), *SLOW
    assert stretches(nncli_json(*run)) == [(0, 2, "low"), (2, 3.5, "high")]
    assert stretches(nncli_json(*run, "--hop", 2)) == [(0, 2, "low"), (2, 3.5, "high")]
    assert nncli(*run).stdout.splitlines()[-1].split() == ["0:02.00", "0:03.50", "high", "0.75"]
    rows = csv.DictReader(nncli(*run, "--format", "csv").stdout.splitlines())
    assert [(row["start"], row["y.label"]) for row in rows][1:3] == [
        ("1.0", "low"),
        ("2.0", "high"),
    ]


def test_one_score_gives_the_stretches_that_reach_it(tmp_path):
    samples = np.zeros(32000)
    for start, end in ((5120, 8000), (9216, 10100), (20480, 20800)):  # the first pause is short
        samples[start:end] = 0.9
    run = "run", write_model(tmp_path, VOICE), "-i", sound(samples, 16000), "--windows"
    found = nncli_json(*run)
    assert found["rows"][0]["inputs"][0]["shape"] == [1, 576]
    assert stretches(found) == [(0.32, 0.64, "y"), (1.28, 1.312, "y")]
    assert "In no window" in nncli(*run, "--min-score", 0.95).stdout


def test_waveforms_are_saved_and_joined(tmp_path):
    samples = np.arange(-5, 5) / 8
    run = "run", write_identity(tmp_path, "float[1, 4]"), "-i", sound(samples, 8000), "--rate", 8000
    nncli(*run, "--windows", "-o", "all.wav", "-o", "all.npy")
    got, rate = soundfile.read("all.wav")
    assert (got.tolist(), rate, soundfile.info("all.wav").subtype) == (
        list(samples),
        8000,
        "PCM_16",
    )
    assert np.load("all.npy").shape == (3, 1, 4)
    assert "cannot be joined" in refusal(*run, "--windows", "--hop", 2, "-o", "all.wav")
    loud = "run", write_identity(tmp_path, "float[2, 3]"), "-i", "1,2,3,4,5,6", "-o", "loud.wav"
    assert "--rate" in refusal(*loud)
    nncli(*loud, "--rate", 100)
    assert soundfile.read("loud.wav")[0].tolist() == [[1, 4], [2, 5], [3, 6]]
    picture = write_identity(tmp_path, "float[3, 3]")
    assert "not a mono or stereo" in refusal("run", picture, "-o", "p.wav", "--rate", 100)


def test_windows_need_a_sound(tmp_path):
    model = write_identity(tmp_path, "float[4]")
    assert "apply to a sound" in refusal("run", model, "--windows")
    assert "apply to a sound" in refusal("run", model, "--hop", 2)
    assert "OUTPUT=INPUT" in refusal("run", model, "-i", sound([0]), *SLOW, "--carry", "z=x")
