"""Test hf:// addresses, with a folder that stands in for the hub."""

import shutil
import sys
import zipfile

import onnx
import pytest
from onnx.helper import make_node
from onnx.numpy_helper import from_array

import nncli
from support.commands import DIGITS_ONNX, SEVEN, nncli_json, refusal
from support.hub import serve
from support.onnx_models import make_model, normal
from support.text_models import write_json


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    (tmp_path / "hub/onnx").mkdir(parents=True)
    external = {"save_as_external_data": True, "location": "weights"}
    onnx.save(onnx.load(DIGITS_ONNX), tmp_path / "hub/onnx/model.onnx", **external)
    return serve(monkeypatch, tmp_path / "hub", tmp_path / "cache")


def test_a_model_comes_with_its_weights(fetched):
    result = nncli_json("run", "hf://owner/repo@v2/onnx/model.onnx", "-i", SEVEN)
    assert result["outputs"][0]["top"][0]["label"] == "seven"
    assert fetched == [
        ("models/owner/repo", f"onnx/{name}", "v2") for name in ("model.onnx", "weights")
    ]


def test_an_address_may_lead_into_a_bundle(fetched, tmp_path):
    with zipfile.ZipFile(tmp_path / "hub/two.task", "w") as bundle:
        for name in ("a.onnx", "b.onnx"):
            bundle.write(DIGITS_ONNX, name)
    assert nncli_json("inspect", "hf://owner/repo/two.task")["models"] == ["a.onnx", "b.onnx"]
    result = nncli_json("run", "hf://owner/repo/two.task/b.onnx", "-i", SEVEN)
    assert result["outputs"][0]["top"][0]["label"] == "seven"
    assert {file for _, file, _ in fetched} == {"two.task"}


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://owner/repo/other", "optimum-cli export onnx"),
        ("https://huggingface.co/a/b/blob/main/m.onnx?download=1", "write hf://a/b@main/m.onnx"),
        ("https://example.com/m.onnx", "download the file"),
        ("owner/repo", "write hf://owner/repo"),
        ("hf://owner/repo/absent.onnx", "cannot fetch 'absent.onnx' from owner/repo"),
        ("hf://owner/repo/../model.onnx", "outside"),
    ],
)
def test_a_bad_address_is_refused(fetched, address, cause):
    assert cause in refusal("inspect", address)


def test_the_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in refusal("run", "hf://owner/repo/model.onnx")


def test_an_address_means_what_it_does_to_the_hub(fetched):
    nncli_json("inspect", "hf://spaces/owner/repo@feature%2Fsmall/onnx/model.onnx")
    assert fetched[0] == ("spaces/owner/repo", "onnx/model.onnx", "feature/small")


def test_the_weights_of_a_constant_node_come_too(fetched, tmp_path):
    model = make_model([make_node("Constant", [], ["y"], value=from_array(normal(4)))], {}, ["y"])
    external = {"location": "data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "hub/constant.onnx", save_as_external_data=True, **external)
    (output,) = nncli_json("run", "hf://owner/repo/constant.onnx")["outputs"]
    assert output["first"] == pytest.approx(normal(4))


@pytest.mark.parametrize("store", ["cache/blobs/ab", "cache/models--a--b/blobs", "elsewhere"])
def test_weights_may_be_links_into_the_caches_blobs_only(fetched, tmp_path, store):
    snapshot = tmp_path / "cache/models--a--b/snapshots/1/onnx"
    snapshot.mkdir(parents=True)
    for name, folder in {"model.onnx": "cache/blobs/cd", "weights": store}.items():
        (tmp_path / folder).mkdir(parents=True)
        (snapshot / name).symlink_to(shutil.copy(tmp_path / "hub/onnx" / name, tmp_path / folder))
    arguments = "run", snapshot / "model.onnx", "-i", SEVEN
    if store == "elsewhere":
        assert "outside the model's folder" in refusal(*arguments)
    else:
        assert nncli_json(*arguments)["outputs"][0]["top"][0]["label"] == "seven"


def test_a_repository_stands_for_its_model_with_the_files_beside_it(fetched, tmp_path):
    write_json(tmp_path / "hub", "config.json", {"id2label": dict(enumerate("abcdefghij"))})
    assert nncli_json("run", "hf://owner/repo", "-i", SEVEN)["answer"][0]["label"] == "h"
    assert nncli.pipeline("hf://owner/repo")(SEVEN).label == "h"
    fetched.clear()
    nncli.load("hf://owner/repo/onnx/model.onnx")
    assert [file for _, file, _ in fetched] == ["onnx/model.onnx", "onnx/weights"]


@pytest.mark.parametrize(
    ("exists", "is_listed", "is_refused"),
    [(True, True, True), (False, False, True), (False, True, False)],
)
def test_a_failed_request_is_no_absent_file_unless_the_listing_says_so(
    fetched, tmp_path, monkeypatch, exists, is_listed, is_refused
):
    if exists:
        write_json(tmp_path / "hub", "config.json", {})
    serve(monkeypatch, tmp_path / "hub", tmp_path / "cache", ["config.json"], is_listed)
    run = "run", "hf://owner/repo", "-i", SEVEN
    if is_refused:
        assert "cannot fetch 'config.json'" in refusal(*run)
    else:
        assert nncli_json(*run)["answer"][0]["label"] == "seven"
