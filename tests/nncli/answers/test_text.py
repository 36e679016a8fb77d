"""Test texts and typed values as inputs, and embeddings with their similarities."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from support.commands import nncli, nncli_json, refusal, write_identity, write_model
from support.text_models import TABLE, write_encoder, write_json, write_sentiment, write_tokenizer

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TEXTS = "--text", "good film", "--text", "bad", "--text", "good good book"
IDS = [[2, 4, 6, 3], [2, 5, 3], [2, 4, 4, 7, 3]]


def saved(*arguments):
    nncli("run", *arguments, "-o", "out.npz")
    return {name: array.tolist() for name, array in np.load("out.npz").items()}


def test_ids_mask_segments_and_positions(tmp_path):
    write_tokenizer(tmp_path)
    ports = "input_ids", "attention_mask", "token_type_ids", "position_ids"
    inputs, outputs = (", ".join(f"int32[n, t] {x}{end}" for x in ports) for end in ("", "_"))
    body = " ".join(f"{name}_ = Identity({name})" for name in ports)
    got = saved(write_model(tmp_path, f"({inputs}) => ({outputs}) {{ {body} }}"), *TEXTS[:4])
    assert list(got.values()) == [
        [[2, 4, 6, 3], [2, 5, 3, 0]],
        [[1, 1, 1, 1], [1, 1, 1, 0]],
        [[0] * 4] * 2,
        [[0, 1, 2, 3], [0, 1, 2, 0]],
    ]


@pytest.mark.parametrize("sizes", ["n, t", "1, t", "2, 6", "t"])
def test_a_text_has_one_embedding_however_it_is_batched(tmp_path, sizes):
    run = nncli_json("run", write_encoder(tmp_path, sizes), *TEXTS, "-o", "vectors.npy")
    means = np.array([TABLE[ids].mean(0) for ids in IDS])
    np.testing.assert_allclose(np.load("vectors.npy"), means, atol=1e-6)
    units = means / np.linalg.norm(means, axis=1, keepdims=True)
    np.testing.assert_allclose(run["similarities"], units @ units.T, atol=1e-5)
    nearest = (units @ units.T - 9 * np.eye(3)).argmax(1).tolist()
    assert [one["nearest"]["item"] for one in run["texts"]] == nearest


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda x: x.sum(0)),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda x: np.hstack([x.max(0), x.mean(0)]),
        ),
    ],
)
def test_pooling_follows_the_configuration(tmp_path, settings, pool):
    (tmp_path / "onnx").mkdir()
    model = write_encoder(tmp_path / "onnx")
    modules = [{"type": "st.models.Pooling", "path": "p"}, {"type": "st.models.Normalize"}]
    write_json(tmp_path, "modules.json", modules)
    write_json(tmp_path, "p/config.json", settings)
    vectors = np.array([pool(TABLE[ids]) for ids in IDS])
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(saved(model, *TEXTS)["embedding"], units, atol=1e-6)


def test_pooling_can_be_chosen_and_what_cannot_be_applied_is_refused(tmp_path):
    model = write_encoder(tmp_path)
    assert nncli_json("run", model, *TEXTS)["assumed"] == ["pooling: mean"]
    assert saved(model, *TEXTS, "--pooling", "cls")["embedding"] == [TABLE[2].tolist()] * 3
    write_json(tmp_path, "modules.json", [{"type": "st.models.CNN", "path": "2_CNN"}])
    assert "'st.models.CNN', which nncli cannot apply" in refusal("run", model, *TEXTS)
    write_json(tmp_path, "modules.json", [{"type": "st.models.Pooling", "path": "1_Pooling"}])
    assert "needs 1_Pooling/config.json" in refusal("run", model, *TEXTS)
    write_json(tmp_path, "1_Pooling/config.json", {"pooling_mode": "median"})
    assert "'median'" in refusal("run", model, *TEXTS)
    write_json(tmp_path, "modules.json", [{"type": "st.models.Pooling", "path": "../other"}])
    assert "a subfolder" in refusal("run", model, *TEXTS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("option", ["--input", "--text"])
def test_a_file_of_lines(tmp_path, encoding, option):
    Path("s.txt").write_bytes("good film\r\n\r\n bad\r\ngood good book\r\n".encode(encoding))
    model = write_encoder(tmp_path)
    assert saved(model, option, "s.txt") == saved(model, *TEXTS)


def test_many_lines_run_in_batches_and_give_a_row_each(tmp_path):
    lines = [" ".join(["good"] * (1 + at % 7) + ["bad"] * (at // 7)) for at in range(40)]
    Path("s.txt").write_text("\n".join(["=good", *lines]))
    run = "run", write_encoder(tmp_path), "-i", "s.txt"
    rows = list(csv.DictReader(nncli(*run, "--format", "csv").stdout.splitlines()))
    assert [row["text"] for row in rows] == ["'=good", *lines]
    last = [float(rows[-1][f"embedding[{at}]"]) for at in range(3)]
    np.testing.assert_allclose(last, TABLE[[2, *[4] * 5, *[5] * 5, 3]].mean(0), atol=1e-6)
    assert "Nearest" in nncli(*run).stdout


def test_a_classifier_shows_its_labels_and_is_never_padded_without_a_mask(tmp_path):
    model = write_sentiment(tmp_path)
    assert saved(model, *TEXTS) == {"y": [[0, 1], [1, 0], [0, 2]]}
    lines = nncli("run", model, *TEXTS).stdout.splitlines()
    assert [line.split()[-2] for line in lines[2:5]] == ["POSITIVE", "NEGATIVE", "POSITIVE"]
    rows = nncli("run", model, *TEXTS, "--format", "jsonl").stdout.splitlines()
    assert json.loads(rows[1])["outputs"][0]["top"][0]["label"] == "NEGATIVE"
    assert "NEGATIVE" in nncli("run", model, "--text", "bad").stdout


def test_a_long_text_is_cut_only_on_request(tmp_path):
    write_tokenizer(tmp_path)
    write_json(tmp_path, "tokenizer_config.json", {"model_max_length": 4})
    run = write_identity(tmp_path, "int64[n, t]"), "--text", "good bad film book"
    assert "longer than the 4 tokens" in refusal("run", *run)
    assert saved(*run, "--truncate") == {"y": [[2, 4, 5, 3]]}
    write_json(
        tmp_path, "tokenizer_config.json", {"model_max_length": 4, "truncation_side": "left"}
    )
    assert saved(*run, "--truncate") == {"y": [[2, 6, 7, 3]]}


def test_the_tokenizer_may_be_elsewhere_and_ids_are_still_read(tmp_path):
    model = write_identity(tmp_path, "int64[n, t]")
    Path("s.txt").write_text("The film")
    Path("ids.txt").write_text("The ids of one sentence\n7 8")
    assert "--tokenizer" in refusal("run", model, "-i", "s.txt")
    assert "--tokenizer" in refusal("run", model, "--text", "good")
    assert saved(model, "-i", "ids.txt") == {"y": [[7, 8]]}
    write_tokenizer(tmp_path, "other.json")
    assert saved(model, "-i", "s.txt", "--tokenizer", "other.json") == {"y": [[2, 1, 6, 3]]}
    assert "cannot read" in refusal("run", model, "--text", "good", "--tokenizer", "s.txt")


def test_version_1_of_tokenizers_is_refused_in_one_line(tmp_path, monkeypatch):
    model = write_encoder(tmp_path)
    monkeypatch.setattr("tokenizers.__version__", "1.0.0")
    (line,) = refusal("run", model, "--text", "good").splitlines()
    assert line.startswith("tokenizers 1.0.0 ")
    assert line.endswith("pip install 'tokenizers>=0.22,<1'")


def test_a_tsv_file_keeps_the_quotes_that_belong_to_its_texts(tmp_path):
    Path("s.tsv").write_text('"good" film\tbad\n"good film\tbad\n"a ""good"" film"\t"bad"\n')
    texts = nncli_json("run", write_sentiment(tmp_path), "-i", "s.tsv")["texts"]
    assert [one["text"] for one in texts] == ['"good" film', '"good film', 'a "good" film']
    assert [one["pair"] for one in texts] == ["bad"] * 3


def test_text_for_other_inputs(tmp_path):
    assert saved(write_identity(tmp_path, "string[n]"), *TEXTS[:4]) == {"y": ["good film", "bad"]}
    assert "token ids" in refusal("run", write_identity(tmp_path, "float[2]"), *TEXTS)


def test_profile_and_compare_take_text(tmp_path):
    model = write_encoder(tmp_path)
    assert nncli_json("profile", model, *TEXTS, "--runs", 1)["inputs"][0]["shape"] == [3, 5]
    rows = nncli_json("compare", model, *TEXTS)["rows"]
    assert [(row["file"], row["match"]) for row in rows] == [(f"text {n}", True) for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("tensor", "typed", "expected"),
    [
        ("int64", "x=16000", 16000),
        ("float[3]", "x=0.5,-1, 2e1", [0.5, -1, 20]),
        ("float[n]", "1,5", [1, 5]),
        ("bool[1]", "x=True", [True]),
        ("int32[n, m]", "x=[[1, 2], [3, 4]]", [[1, 2], [3, 4]]),
        ("string[1]", 'x=["Paris"]', ["Paris"]),
    ],
)
def test_small_inputs_can_be_typed(tmp_path, tensor, typed, expected):
    assert saved(write_identity(tmp_path, tensor), "-i", typed) == {"y": expected}


def test_typed_values_must_fit_and_give_way_to_files(tmp_path):
    model = write_identity(tmp_path, "int32[1]")
    assert "whole numbers" in refusal("run", model, "-i", "x=0.5")
    assert "2 values" in refusal("run", model, "-i", "x=1,5")
    assert "cannot read 'seven'" in refusal("run", model, "-i", "x=seven")
    Path("7").write_text("8")
    assert saved(model, "-i", "x=7") == {"y": [8]}
