"""Test /predict, which must give the JSON of `nncli run`, and /v1/embeddings."""

import io
import threading

import numpy as np
import openai
import pytest
import soundfile
from PIL import Image

import nncli as library
from nncli._running.engines import WatchingEngine
from support.commands import (
    DIGITS_TFLITE,
    SEVEN,
    nncli_json,
    without_times,
    write_identity,
    write_model,
)
from support.servers import answer_on, form, serving
from support.text_models import write_encoder, write_json, write_sentiment

URL_ENCODED = {"Content-Type": "application/x-www-form-urlencoded"}
PAIR, MULTIPART = form(("text", "good"), ("pair", "film"))
GRAPHS = {
    "sum": "(float[n, 2] a, float[n, 2] b) => (float[n, 2] y) { y = Add(a, b) }",
    "loudness": "(float[1, 4] x) => (float[1, 1] y) { y = ReduceMax(x) }",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name in (*GRAPHS, "encoder", "sentiment"):
        (root / name).mkdir()
    for name, graph in GRAPHS.items():
        write_model(root / name, graph, **({"sample_rate": "4"} if name == "loudness" else {}))
    write_encoder(root / "encoder")
    write_sentiment(root / "sentiment")
    return {path.name: path for path in root.iterdir()} | {"digits_int8": DIGITS_TFLITE}


@pytest.fixture(scope="module")
def server(models):
    with serving(*models.values(), max_samples=200, max_seconds=5, max_prompt=100) as caller:
        yield caller


def comparable(document):
    """Drop what depends on the time, or on the names of the files."""
    if isinstance(document, dict):
        return {k: comparable(x) for k, x in document.items() if k not in ("model", "file")}
    return list(map(comparable, document)) if isinstance(document, list) else document


@pytest.fixture
def same_as_run(server, models):
    def check(name, request, *arguments):
        answer = server.ask(f"/predict?model={name}", *request)
        expected = nncli_json("run", models[name], *arguments)
        assert comparable(without_times(answer)) == comparable(without_times(expected))
        return answer

    return check


def wav(samples):
    soundfile.write(file := io.BytesIO(), np.float32(samples), 4, "FLOAT", format="WAV")
    return file.getvalue()


def test_a_picture_as_the_body_or_in_a_form(same_as_run):
    contents = SEVEN.read_bytes()
    for request in ([contents], form(("file", "7.png", contents)), form(("image", "x", contents))):
        answer = same_as_run("digits_int8", request, "-i", SEVEN)
    assert (answer["model"], answer["answer"][0]["label"]) == ("digits_int8", "seven")


def test_texts(same_as_run):
    for request in (
        [{"text": "good film"}],
        [{"inputs": "good film"}],
        [b'{"text": ["good film"]}'],
        [b'\xef\xbb\xbf\r\n["good film"]'],
        ['{"text": "good film"}'.encode("utf-16"), {"Content-Type": "application/json"}],
        [b"text=good+film", URL_ENCODED],
        [b"good film", URL_ENCODED],
        [b"\xef\xbb\xbfgood film", {"Content-Type": "text/plain"}],
        form(("text", "good film")),
    ):
        answer = same_as_run("sentiment", request, "--text", "good film")
    assert answer["answer"][0]["label"] == "POSITIVE"
    same_as_run("sentiment", [{"text": "good", "pair": "bad"}], "--text", "good", "--pair", "bad")
    same_as_run("encoder", [{"text": ["good", "bad book"]}], "--text", "good", "--text", "bad book")


def test_arrays(server, same_as_run):
    arrays = {"a": [[1, 2]], "b": [[3, 4]]}
    np.save(file := io.BytesIO(), np.float32([[1, 2]]))
    for request in (
        [arrays],
        [{"inputs": arrays}],
        [b"a=1%2C2&b=3,4", URL_ENCODED],
        form(("a", "a", file.getvalue()), ("b", "3,4")),
    ):
        same_as_run("sum", request, "-i", "a=1,2", "-i", "b=3,4")
    many = {"a": [[1, 2]] * 3000, "b": [[3, float("inf")]] * 3000, "model": "sum"}
    assert (
        server.ask("/predict?values=true", many)["outputs"][0]["values"] == [[4, "Infinity"]] * 3000
    )


def test_a_recording_gives_rows_and_a_timeline(tmp_path, same_as_run):
    (tmp_path / "x.wav").write_bytes(contents := wav([0] * 4 + [0.75] * 8))
    answer = same_as_run("loudness", [contents], "-i", tmp_path / "x.wav")
    assert [(one["start"], one["end"]) for one in answer["timeline"]] == [(1, 3)]


def test_arrays_are_served_though_the_files_describe_a_step_that_nncli_lacks(tmp_path):
    model = write_identity(tmp_path, "float[1, 3, 1, 1]")
    write_json(
        tmp_path, "preprocessor_config.json", {"image_processor_type": "Unheard", "size": "x"}
    )
    with serving(model) as server:
        assert server.ask("/predict", [1, 2, 3])["outputs"][0]["first"] == [1, 2, 3]
        assert "preprocessor_config.json" in server.refusal("/predict", SEVEN.read_bytes())


def test_no_request_opens_a_path(tmp_path, server):
    (words := tmp_path / "words.txt").write_text("good good good")
    (numbers := tmp_path / "numbers.txt").write_text("1 2")
    answer = server.ask("/predict?model=sentiment", {"text": str(words)})
    assert answer["texts"][0]["text"] == str(words)
    for value in (str(numbers), "random"):
        server.refusal("/predict?model=sum", {"a": value, "b": [[1, 2]]})
        server.refusal("/predict?model=sum", *form(("a", value), ("b", "1,2")))
    named_alike = form(("a", numbers, b"5 6"), ("b", "0,0"))
    assert server.ask("/predict?model=sum", *named_alike)["outputs"][0]["first"] == [5, 6]
    assert "no model" in server.refusal(f"/predict?model={DIGITS_TFLITE}", [1], status=404)


@pytest.mark.parametrize(
    ("query", "request_", "cause"),
    [
        ("", [[1]], "'model' is missing"),
        ("model=sum&top=3", [[1]], "does not support 'top'"),
        ("model=sum", [{"model": "encoder"}], "several models"),
        ("model=sum", [{}], "no input"),
        ("model=sum", [{"inputs": {}}], "empty"),
        ("model=sum", [b""], "empty"),
        ("model=sum", [b'{"a": ', {"Content-Type": "application/json"}], "not valid JSON"),
        ("model=sum", [b"[" * 9999, {"Content-Type": "application/json"}], "not valid JSON"),
        ("model=sum", [{"a": [[1, 2]]}], "also needs 'b'"),
        ("model=sum", [{"a": [[1, 2], [3]], "b": 1}], "differ in length"),
        ("model=sum", [{"c": [[1, 2]]}], "not one of the model's inputs"),
        ("model=sum", [{"text": "good"}], "text needs one input"),
        ("model=sum", [b"junk", {"Content-Type": "multipart/form-data"}], "form cannot be read"),
        ("model=sentiment", [PAIR[:-12], MULTIPART], "cut short"),
        ("model=sentiment", [b"text=%E9", URL_ENCODED], "form cannot be read"),
        ("model=sentiment", [{"text": 5}], "not one of the model's inputs"),
        ("model=sentiment", [{"pair": "good"}], "needs a 'text'"),
        ("model=sentiment", [{"text": ["a"] * 3, "pair": ["b"] * 2}], "one for each"),
        ("model=digits_int8", [SEVEN.read_bytes()[:60]], "cannot read the image"),
    ],
)
def test_a_bad_request_is_told_the_cause(server, query, request_, cause):
    assert cause in server.refusal(f"/predict?{query}", *request_)


def test_what_a_request_decodes_to_is_bounded(server):
    Image.new("1", (6000, 6000)).save(vast := io.BytesIO(), "PNG")
    frames = [Image.new("L", (2, 2), shade) for shade in range(201)]
    frames[0].save(film := io.BytesIO(), "TIFF", save_all=True, append_images=frames[1:])
    for model, body, cause in (
        ("digits_int8", vast.getvalue(), "pixels"),
        ("digits_int8", film.getvalue(), "--max-samples"),
        ("loudness", wav([0] * 21), "--max-seconds"),
        ("sentiment", {"text": ["good"] * 201}, "--max-samples"),
        ("sentiment", {"text": "a" * 101}, "--max-prompt"),
    ):
        assert cause in server.refusal(f"/predict?model={model}", body, status=413)


def test_whole_values_are_bounded(tmp_path):
    graph = "(float[1] x) => (float[n] y) <int64[1] n = {100}> { y = Expand(x, n) }"
    with serving(write_model(tmp_path, graph), max_body=399) as server:
        assert server.ask("/predict", [1])["outputs"][0]["shape"] == [100]
        assert "--max-body" in server.refusal("/predict?values=true", [1], status=413)


def test_embeddings_are_the_pipelines(server, models):
    texts = [f"{'good ' * (at % 5)}book" for at in range(150)]
    expected = np.array([one.vector for one in library.pipeline(models["encoder"])(texts)])
    create = server.openai.embeddings.create
    for options in ({}, {"encoding_format": "float", "dimensions": 3}):
        found = create(model="encoder", input=texts, **options)
        assert [one.index for one in found.data] == list(range(150))
        np.testing.assert_array_equal([one.embedding for one in found.data], expected)
    assert create(model="encoder", input="good book").usage.total_tokens == 4
    for options, param in (
        ({"dimensions": 2}, "dimensions"),
        ({"input": [1, 2]}, "input"),
        ({"input": []}, "input"),
        ({"input": ""}, "input"),
        ({"model": "sentiment"}, "model"),
        ({"model": "sum"}, "model"),
    ):
        with pytest.raises(openai.BadRequestError) as caught:
            create(**{"model": "encoder", "input": "good"} | options)
        assert caught.value.param == param


def test_texts_that_wait_share_a_run_without_those_whose_clients_left(server, monkeypatch):
    def run(engine, feeds, stream):
        rows.append(len(feeds["input_ids"]))
        assert may_go_on.wait(60)
        return original(engine, feeds, stream)

    rows, may_go_on, original = [], threading.Event(), WatchingEngine.run
    monkeypatch.setattr(WatchingEngine, "run", run)
    words, sent = ["good", "bad", "film", "book", "good"], []
    for word in words:
        sent.append(server.send("/v1/embeddings", {"model": "encoder", "input": word}))
        server.wait_for_active(len(sent))
    sent.pop(2).close()
    server.wait_for_active(5)
    may_go_on.set()
    vectors = [answer_on(connection)["data"][0]["embedding"] for connection in sent]
    assert rows == [1, 3]
    for word, vector in zip(["good", "bad", "book", "good"], vectors, strict=True):
        alone = server.ask("/v1/embeddings", {"model": "encoder", "input": word})
        assert vector == alone["data"][0]["embedding"]


def test_models_are_listed_by_their_names(server, models):
    assert [model.id for model in server.openai.models.list()] == list(models)
    assert server.openai.models.retrieve("sum").object == "model"
    with pytest.raises(openai.NotFoundError) as caught:
        server.openai.models.retrieve("some/other")
    assert caught.value.code == "model_not_found"
