"""Test Whisper and an image reader, through `nncli run` and `nncli.pipeline`."""

import json
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import nncli as library
from nncli._card.sounds import LogMel
from nncli._inputs.recordings import Recording
from nncli._inputs.spectrograms import SpectrogramReader
from nncli._tasks.timestamps import split_window
from support.commands import DIGITS_ONNX, SEVEN, nncli, nncli_json, refusal
from support.speech_models import (
    FRENCH,
    MARKUP,
    MUMBLING,
    RATE,
    save_image_reader,
    save_recording,
    save_whisper,
    speech,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SEGMENTS = [(0.0, 0.6, "bonjour"), (0.6, 1.2, "le monde"), (1.2, 2.2, "a<b -->")]
TEXT = "bonjour le monde a<b -->"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def whisper(folder):
    return library.pipeline(folder)


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    return save_recording(tmp_path_factory.mktemp("sounds") / "talk.wav")


def reader_of(samples, bands=80):
    blocks = np.array_split(samples[:, None], 7)
    spec = LogMel(RATE, bands, 400, 160, 200, "")
    return SpectrogramReader(Recording(Path("x"), RATE, blocks, []), spec)


def sweep(seconds):
    time = np.arange(round(seconds * RATE)) / RATE
    return (0.5 * np.sin(2 * np.pi * (100 + 1200 * time) * time)).astype(np.float32)


@pytest.mark.parametrize(
    ("bands", "peaks", "levels", "mean"),
    [
        (80, [0, 27, 60, 60], [1.3725, 1.4126, 1.3206, 1.2347], -0.42481),
        (128, [1, 45, 96, 96], [1.3944, 1.4529, 1.3641, 1.2644], -0.39083),
    ],
)
def test_the_spectrogram_is_that_of_transformers(bands, peaks, levels, mean):
    """WhisperFeatureExtractor gave these figures."""
    features = reader_of(sweep(1.5), bands).window().features.values[0]
    frames = features[:, [0, 40, 149, 150]]
    assert frames.argmax(0).tolist() == peaks
    np.testing.assert_allclose([*frames.max(0), features.mean()], [*levels, mean], atol=1e-4)


def test_a_later_window_has_the_same_frames():
    reader = reader_of(sweep(3))
    first = reader.window().features.values
    reader.advance(130)
    second = reader.window()
    np.testing.assert_allclose(second.features.values[..., :70], first[..., 130:], atol=1e-5)
    assert second.frames == 170
    assert not second.features.values[..., 170:].any()


@pytest.mark.parametrize(
    ("tokens", "segments", "frames"),
    [
        ([10, 1, 15, 15, 2, 20], [(0, 10, [1]), (10, 20, [2])], 99),
        ([10, 1, 15, 16, 2, 20, 20], [(0, 10, [1]), (12, 20, [2])], 20),
        ([10, 1, 15, 15, 2], [(0, 10, [1])], 10),
        ([12, 1, 15], [(0, 10, [1])], 99),
        ([10, 1, 2], [(0, 99, [1, 2])], 99),
    ],
)
def test_the_next_window_begins_after_the_last_whole_segment(tokens, segments, frames):
    assert split_window(tokens, 10, 99) == (segments, frames)


def test_a_long_recording_follows_its_timestamps(whisper, talk):
    answer = whisper(talk)
    assert (answer.text, answer.language, answer.segments) == (TEXT, "fr", SEGMENTS)
    assert [one.segments for one in whisper.stream(talk)] == [[one] for one in SEGMENTS]
    assert pickle.loads(pickle.dumps(whisper))(talk).to_json() == answer.to_json()


def test_no_segment_lies_past_the_recordings_end(whisper):
    assert whisper(speech((FRENCH, 0.5))).segments == [(0.0, 0.5, "bonjour")]


def test_any_rate_and_number_of_channels_and_bands_will_do():
    samples = speech((FRENCH, 1.2), (MARKUP, 1.5), rate=44100)
    soundfile.write("stereo.flac", np.stack([0 * samples, samples], 1), 44100)
    assert library.pipeline(save_whisper(Path("v3"), 128))(Path("stereo.flac")).segments == SEGMENTS


def test_silence_hiss_and_what_the_model_doubts_give_no_text(whisper):
    hiss = np.random.default_rng(0).normal(0, 1e-3, 3 * RATE).astype(np.float32)
    whistle = 0.3 * np.sin(2 * np.pi * MUMBLING / RATE * np.arange(RATE))
    for samples in (0 * hiss, hiss, hiss[:5], np.pad(hiss, 9000), whistle, speech((MUMBLING, 1))):
        assert whisper(samples).to_json() == {"text": "", "language": None, "segments": []}
    late = whisper(speech((0, 2), (MUMBLING, 1.67), (MARKUP, 1.5)))
    assert (late.language, late.segments) == ("en", [(3.67, 4.67, "a<b -->")])


def test_a_sound_that_is_no_number_is_refused(whisper):
    with pytest.raises(library.InputError, match="NaN or vast"):
        whisper(np.float32([0, np.nan] * 400))


def test_memory_does_not_grow_with_the_recording(whisper):
    peaks = []
    for seconds in (20, 120):
        path = save_recording(Path("long.wav"), (MARKUP, seconds))
        tracemalloc.start()
        assert whisper(path).segments[-1].start == seconds - 2
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_the_language_and_the_task_may_be_given(folder):
    short = save_recording(Path("short.wav"), (FRENCH, 1))
    answer = nncli_json("run", folder, "-i", short, "--task", "translate")["answer"]
    assert (answer["text"], answer["language"]) == ("hello", "fr")
    assert library.pipeline(folder, language="English")(short).language == "en"
    assert "choose from en, fr" in refusal("run", folder, "-i", short, "--language", "xx")
    assert "only to transcribing" in refusal("run", DIGITS_ONNX, "-i", SEVEN, "--language", "en")


def test_the_files_may_fix_the_language_and_the_task():
    fixed = save_whisper(Path("tuned"), language="english", task="translate")
    answer = library.pipeline(fixed)(speech((FRENCH, 1)))
    assert (answer.text, answer.language) == ("hello", "en")
    assert library.pipeline(fixed, task="transcribe")(speech((FRENCH, 0.5))).text == "bonjour"


def test_an_english_checkpoint_gets_only_the_start_token(talk):
    english = save_whisper(Path("english"), is_multilingual=False)
    # The script has no timestamp after that token, so the rules force the first one.
    answer = library.pipeline(english)(talk)
    assert (answer.text, answer.language) == (TEXT, "en")
    assert "only English" in refusal("run", english, "-i", talk, "--language", "fr")
    assert "only English" in refusal("run", english, "-i", talk, "--task", "translate")


def test_the_tokenizer_names_the_tokens_that_an_early_export_lacks(talk):
    early = save_whisper(Path("early"), is_multilingual=True, lang_to_id=None, task_to_id=None)
    assert library.pipeline(early)(talk).language == "fr"


def test_tokens_that_the_model_lacks_are_refused(talk):
    other = save_whisper(Path("other"), lang_to_id={"<|en|>": 50259})
    assert "belongs to another model" in refusal("run", other, "-i", talk)


def test_run_prints_the_segments_and_saves_subtitles(folder, talk):
    saving = (word for suffix in ("txt", "srt", "vtt", "json") for word in ("-o", f"t.{suffix}"))
    lines = nncli("run", folder, "-i", talk, *saving).stdout.splitlines()
    assert lines[1:] == [
        "[00:00:00.600 --> 00:00:01.200] le monde",
        "[00:00:01.200 --> 00:00:02.200] a<b -->",
    ]
    text, subrip, web = (Path(f"t.{x}").read_text("utf-8") for x in ("txt", "srt", "vtt"))
    assert text == "bonjour\nle monde\na<b -->\n"
    assert subrip.endswith("monde\n\n3\n00:00:01,200 --> 00:00:02,200\na<b →\n\n")
    assert web.startswith("WEBVTT\n\n00:00:00.000 --> 00:00:00.600\nbonjour\n\n")
    assert web.endswith("\na&lt;b --&gt;\n\n")
    assert json.loads(Path("t.json").read_text())["segments"][2]["start"] == 1.2


def test_a_run_that_fails_midway_keeps_its_segments(folder):
    whole = save_recording(Path("cut.flac"), (MARKUP, 30)).read_bytes()
    Path("cut.flac").write_bytes(whole[: len(whole) // 2])
    result = nncli("run", folder, "-i", "cut.flac", "-o", "cut.txt", code=2)
    assert "damaged" in result.stderr
    assert Path("cut.partial.txt").read_text() == "a<b -->\n" * len(result.stdout.splitlines())
    assert not Path("cut.txt").exists()


def test_many_recordings_give_rows_that_later_runs_are_held_to(folder):
    Path("talks").mkdir()
    save_recording(Path("talks/a.wav"))
    save_recording(Path("talks/b.wav"), (0, 1))
    nncli("run", folder, "-i", "talks", "-o", "rows.jsonl", "-o", "rows.csv")
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    assert [row["answer"]["text"] for row in rows] == [TEXT, ""]
    nncli("run", folder, "-i", "talks", "--expect", "rows.jsonl", "--expect", "rows.csv")
    nncli("run", folder, "-i", "talks", "--expect", "rows.jsonl", "--task", "translate", code=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "out.npy"], "must end in .txt, .json, .srt or .vtt"),
        (["--max-ms", "5"], "name its file"),
        (["--task", "speech"], "Whisper's task is 'transcribe'"),
        (["--hop", "5"], "leave out --windows and --hop"),
    ],
)
def test_what_does_not_suit_a_transcript_is_refused(folder, talk, options, cause):
    assert cause in refusal("run", folder, "-i", talk, *options)


def test_a_picture_is_no_spectrogram(folder):
    assert "cannot hold one" in refusal("run", folder, "-i", SEVEN)


def test_the_other_commands_take_the_encoder(folder, talk):
    facts = {one["name"]: one["value"] for one in nncli_json("inspect", folder)["card"]}
    assert (facts["task for a sound"], facts["languages"]) == ("transcribe", "2")
    assert nncli_json("profile", folder, "--runs", 1)["inputs"][0]["shape"] == [1, 80, 200]
    assert len(nncli_json("compare", folder, "-i", talk)["rows"]) == 2
    assert "writes text" in refusal("evaluate", folder, "--data", talk.parent)
    short = save_recording(Path("short.wav"), (MARKUP, 1))
    alone = nncli_json("run", folder / "encoder_model.onnx", "-i", short)
    assert alone["outputs"][0]["first"] == [0, 1, 0]


def test_an_image_encoder_with_a_decoder_writes_text():
    reader = save_image_reader(Path("reader"))
    Image.new("RGB", (30, 10), "green").save("line.png")
    assert nncli("run", reader, "-i", "line.png", "-o", "line.txt").stdout == "le monde\n"
    assert Path("line.txt").read_text() == "le monde\n"
    answer = library.pipeline(reader)(Image.new("RGB", (9, 9), "red"))
    assert answer.to_json() == [{"generated_text": " hello"}]
    assert "must end in .txt or .json" in refusal("run", reader, "-i", "line.png", "-o", "x.srt")


def test_an_archive_stands_for_its_folder(folder, talk):
    archive = shutil.make_archive("whisper", "zip", folder.parent, folder.name)
    assert "] le monde" in nncli("run", archive, "--input", talk).stdout
    assert "Supported: 2 of 2 models" in nncli("validate-support", archive).stdout
    copy = pickle.loads(pickle.dumps(library.pipeline(archive)))
    assert copy(talk).text == TEXT
