"""hf:// paths, with a folder in the hub's place."""

import shutil
import sys

import onnx
import pytest
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from support.commands import DIGITS_ONNX, SEVEN, nncli_json, refusal
from support.onnx_models import make_model, normal


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    hub, cache, calls = tmp_path / "hub", tmp_path / "cache", []
    for folder in (hub, cache):
        (folder / "onnx").mkdir(parents=True)
    external = {"save_as_external_data": True, "location": "weights"}
    onnx.save(onnx.load(DIGITS_ONNX), hub / "onnx/model.onnx", **external)

    def download(repo, file, repo_type, revision):
        calls.append((f"{repo_type}s/{repo}", file, revision))
        return shutil.copy(hub / file, cache / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return calls


def test_a_model_comes_with_its_weights(fetched):
    result = nncli_json("run", "hf://owner/repo@v2/onnx/model.onnx", "-i", SEVEN)
    assert result["outputs"][0]["top"][0]["label"] == "seven"
    assert fetched == [
        ("models/owner/repo", f"onnx/{name}", "v2") for name in ("model.onnx", "weights")
    ]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://owner/repo", "must name a file"),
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
