"""Test `nncli.pipeline`: its kinds of sample, its streams, its threads and its pickles."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nncli
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, SEVEN, nncli_json, write_identity
from support.text_models import TABLE, write_encoder, write_json, write_sentiment

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("model", [DIGITS_ONNX, DIGITS_TFLITE])
def test_it_answers_as_the_command_does(model):
    answer = nncli.pipeline(model)(SEVEN)
    assert answer.label == "seven"
    assert answer.to_json() == nncli_json("run", model, "-i", SEVEN)["answer"]


def test_an_image_may_be_a_file_a_picture_or_its_pixels():
    digits, picture = nncli.pipeline(DIGITS_ONNX), Image.open(SEVEN)
    expected = digits(SEVEN).scores
    for sample in (picture, np.asarray(picture.convert("RGB")), {"image": SEVEN}):
        np.testing.assert_array_equal(digits(sample).scores, expected)


def test_a_folder_gives_an_answer_for_each_file():
    Path("photos").mkdir()
    for name in ("a.png", "b.png"):
        shutil.copy(SEVEN, Path("photos", name))
    answers = nncli.pipeline(DIGITS_TFLITE)(Path("photos"))
    assert [(Path(x.place.file).name, x.label) for x in answers] == [
        ("a.png", "seven"),
        ("b.png", "seven"),
    ]


def test_plain_tensors_come_back_by_name(tmp_path):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    answer = nncli.pipeline(write_identity(tmp_path, "float[2, 3, 4]"))(values)
    np.testing.assert_array_equal(answer["y"], values)


def test_an_endless_stream_of_texts_is_answered_in_order(tmp_path):
    texts = ("good " * (at % 7) + "bad" for at in count())
    answers = islice(nncli.pipeline(write_encoder(tmp_path))(texts), 300)
    expected = [TABLE[[2, *[4] * (at % 7), 5, 3]].mean(0) for at in range(300)]
    np.testing.assert_allclose([answer.vector for answer in answers], expected, atol=1e-6)


def test_a_bad_sample_is_raised_in_its_turn_and_does_no_harm(tmp_path):
    model = write_sentiment(tmp_path)
    write_json(tmp_path, "tokenizer_config.json", {"model_max_length": 6})
    classify = nncli.pipeline(model)
    answers = classify(["good", "bad " * 9, "good"])
    assert next(answers).label == "POSITIVE"
    with pytest.raises(nncli.InputError, match="longer than the 6 tokens"):
        next(answers)
    assert classify("bad").label == "NEGATIVE"


def test_frames_come_as_a_series_or_one_by_one(tmp_path):
    frames = [Image.new("L", (2, 2), shade) for shade in (0, 51, 255)]
    frames[0].save("film.tiff", save_all=True, append_images=frames[1:])
    shades = nncli.pipeline(write_identity(tmp_path, "float[1, 1, 2, 2]"))
    series = shades(Path("film.tiff"))
    assert isinstance(series, nncli.Series)
    for answers in (series, shades.stream(Path("film.tiff"))):
        assert [answer["y"].max() for answer in answers] == pytest.approx([0, 0.2, 1])


def test_threads_get_their_own_answers(tmp_path):
    embed = nncli.pipeline(write_encoder(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(embed, ("film " * n for n in range(1, 100))))
    expected = [TABLE[[2, *[6] * n, 3]].mean(0) for n in range(1, 100)]
    np.testing.assert_allclose([answer.vector for answer in answers], expected, atol=1e-5)


def test_a_pickle_needs_none_of_the_files(tmp_path):
    (folder := tmp_path / "model").mkdir()
    saved = pickle.dumps(nncli.pipeline(write_sentiment(folder), top=1))
    shutil.rmtree(folder)
    assert [one.label for one in pickle.loads(saved)("bad film").top] == ["NEGATIVE"]


def test_a_stored_pickle_still_opens():
    stored = Path(__file__).parents[1] / "api" / "pickles" / "version_1_pipeline.pickle"
    answer = pickle.loads(stored.read_bytes())("good good film")
    assert answer.to_json() == [{"label": "POSITIVE", "score": pytest.approx(0.880797)}]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (str(SEVEN), "a str is a text"),
        (Path("absent.png"), "no such file"),
        (b"bytes", "and not bytes"),
        ({"picture": SEVEN}, "no input 'picture'"),
    ],
)
def test_a_wrong_sample_is_named(sample, message):
    with pytest.raises(nncli.InputError, match=message):
        nncli.pipeline(DIGITS_ONNX)(sample)


def test_load_alone_reads_no_other_file(tmp_path):
    model = write_identity(tmp_path, "float[1, 3, 2, 2]")
    Path("preprocessor_config.json").write_text("{ damaged")
    assert nncli.load(model).inputs[0].shape == (1, 3, 2, 2)
    with pytest.raises(nncli.ModelError, match=r"preprocessor_config\.json"):
        nncli.pipeline(model)
