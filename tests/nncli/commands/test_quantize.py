"""`nncli quantize` as a user meets it: its bounds, its data, its recipe and the files it leaves."""

import json
import zipfile

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PIL import Image

import nncli as library
from nncli._quantization import job, onnx_writing
from support import tflite_models as tflite
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, SEVEN, nncli, nncli_json, refusal
from support.decoders import WORDS, peer_logits, save_decoder
from support.float_models import distance, run_on_own_runtime, save_samples
from support.onnx_models import make_model, normal, save
from support.text_models import write_json, write_tokenizer

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def model(tmp_path):
    """Return a perceptron, whose samples are in the folder `data`."""
    nodes = [
        make_node("Gemm", ["x", "a"], ["h"], "first"),
        make_node("Relu", ["h"], ["r"]),
        make_node("Gemm", ["r", "b"], ["y"], "second"),
    ]
    weights = {"a": normal(64, 128), "b": normal(128, 64)}
    built = make_model(nodes, {"x": normal(2, 64)}, ["y"], weights, shapes="free")
    onnx.helper.set_model_props(built, {"author": "me"})
    save_samples(tmp_path, (2, 64))
    return save(built, tmp_path)


def quantize(model, *options, output="small.onnx", data="data", code=0):
    return nncli_json("quantize", model, "--data", data, "--output", output, *options, code=code)


def modes_of(report):
    return {layer["name"]: layer["mode"] for layer in report["layers"]}


def files_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_default_is_a_quarter_of_the_size_and_repeatable(model, tmp_path):
    report = quantize(model)
    quantize(model, "--threads", 2, output="again.onnx")
    small = tmp_path / "small.onnx"
    assert small.read_bytes() == (tmp_path / "again.onnx").read_bytes()
    assert report["before"]["file_bytes"] == model.stat().st_size
    assert report["after"]["file_bytes"] == small.stat().st_size < 0.31 * model.stat().st_size
    assert library.load(small).metadata["author"] == "me"


def test_the_figures_come_from_the_samples_that_were_held_aside(model, tmp_path):
    report = quantize(model)
    held = np.concatenate([np.load(f"data/{index}.npy") for index in (1, 6, 11, 12)]).reshape(
        4, 2, 64
    )
    networks = map(library.load, (model, "small.onnx"))
    expected, found = (np.array([one.run({"x": x})["y"] for x in held]) for one in networks)
    assert report["samples"] == {"calibration": 12, "held": 4}
    error = np.sqrt(np.mean((found - expected) ** 2)) / expected.std()
    assert report["after"]["error"] == pytest.approx(error, 1e-3)


def test_a_looser_bound_gives_a_smaller_file(model):
    tight, loose = (quantize(model, "--max-error", bound) for bound in (0.007, "30%"))
    assert tight["after"]["error"] <= 0.007 < loose["after"]["error"] <= 0.3
    assert set(modes_of(loose).values()) == {"blocks4"}
    assert loose["after"]["file_bytes"] < 0.6 * tight["after"]["file_bytes"]
    assert all("would raise the error" in layer["reason"] for layer in tight["kept_wider"])
    assert tight["kept_wider"]


def test_a_bound_that_cannot_be_met_saves_nothing_and_says_what_can(model, tmp_path):
    arguments = "quantize", model, "--data", "data", "--output", "small.onnx", "--recipe", "r.json"
    text = nncli(*arguments, "--max-error", 1e-5, code=1).stdout
    assert files_in(tmp_path) == ["data", "model.onnx"]
    least = float(text.partition("Failed: the error is ")[2].partition(",")[0])
    assert "Saved 'small.onnx'" in nncli(*arguments, "--max-error", least * 1.01).stdout


def test_a_recipe_gives_the_same_file_and_can_be_edited(model, tmp_path):
    quantize(model, "--recipe", "r.json")
    quantize(model, "--recipe", "r.json", output="again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "small.onnx").read_bytes()
    edited = json.dumps({"layers": {"first": "float", "second": "blocks4"}}, indent=1)
    (tmp_path / "r.json").write_text(edited, "utf-8-sig", newline="\r\n")
    report = quantize(model, "--recipe", "r.json")
    assert modes_of(report) == {"first": "float", "second": "blocks4"}
    assert report["kept_wider"] == [
        {"name": "first", "mode": "float", "reason": "the recipe says so"}
    ]
    assert (tmp_path / "r.json").read_text("utf-8-sig") == edited


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ('{"layers": {"third": "float"}}', [], "the layer 'third', which the model lacks"),
        ('{"layers": {"first": "int3"}}', [], "can only be static8, dynamic8"),
        ('{"layers": {"first": []}}', [], "can only be"),
        ('{"model": 1}', [], "is no recipe"),
        ("{", [], "cannot read"),
        ('{"layers": {}}', ["--bits", 4], "made with another --bits"),
    ],
)
def test_a_wrong_recipe_is_refused(model, tmp_path, recipe, options, message):
    (tmp_path / "r.json").write_text(recipe)
    arguments = "--data", "data", "--output", "small.onnx", "--recipe", "r.json", *options
    assert message in refusal("quantize", model, *arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "model.onnx"], "this command reads it"),
        (["-o", "small.tflite"], "must end in .onnx"),
        (["-o", "small.onnx", "--recipe", "small.onnx"], "must end in .json"),
        (["-o", "small.onnx", "--max-drop", "1%"], "--max-drop needs --data"),
        (["-o", "small.onnx", "--data", "data", "--target", "tflite-micro"], "needs a TFLite"),
        (["-o", "small.onnx", "--data", "missing"], "none of the data could be run"),
    ],
)
def test_refusals_leave_no_file(model, tmp_path, arguments, message):
    assert message in refusal("quantize", model, *arguments)
    assert files_in(tmp_path) == ["data", "model.onnx"]


def test_a_quantized_model_is_refused():
    assert "quantized already" in refusal("quantize", DIGITS_TFLITE, "-o", "small.tflite")


def test_a_quantized_model_with_one_small_float_layer_is_refused(tmp_path):
    nodes = [
        make_node("MatMul", ["x", "bank"], ["h"]),
        make_node("DequantizeLinear", ["stored", "scale"], ["w"]),
        make_node("MatMul", ["h", "w"], ["y"]),
    ]
    stored = np.random.default_rng(0).integers(-99, 99, (64, 2048), np.int8)
    weights = {"bank": normal(64, 64), "stored": stored, "scale": np.array(0.1, np.float32)}
    model = save(make_model(nodes, {"x": normal(2, 64)}, ["y"], weights), tmp_path)
    assert "under a tenth of its weights" in refusal("quantize", model, "-o", "small.onnx")


def test_an_interrupted_run_leaves_the_old_file(model, tmp_path, monkeypatch):
    def interrupt(folder):
        if len(files_in(tmp_path)) > 3:  # The model's draft has been written.
            raise KeyboardInterrupt

    (tmp_path / "small.onnx").write_text("old")
    monkeypatch.setattr(job, "make_folder", interrupt)
    nncli("quantize", model, "-o", "small.onnx", "--recipe", "r.json", code=130)
    assert files_in(tmp_path) == ["data", "model.onnx", "small.onnx"]
    assert (tmp_path / "small.onnx").read_text() == "old"


def test_without_data_only_the_weights_are_quantized(model, tmp_path):
    result = nncli("quantize", model, "-o", "small.onnx", "--format", "json")
    report, x = json.loads(result.stdout), normal(2, 64)
    assert "Without --data" in result.stderr
    assert (set(modes_of(report).values()), report["after"]["error"]) == ({"weights8"}, None)
    assert (
        distance(run_on_own_runtime(tmp_path / "small.onnx", x), run_on_own_runtime(model, x))
        < 0.02
    )


def test_bad_samples_are_counted_and_left_out(model, tmp_path):
    (tmp_path / "data" / "broken.npy").write_bytes(b"\x93NUMPY")
    np.save("data/nan.npy", np.full((2, 64), np.nan, np.float32))
    result = nncli("quantize", model, "--data", "data", "-o", "small.onnx")
    assert "2 of the samples cannot be used" in result.stderr
    assert "Calibrated on 12 samples, and measured on 4 more" in result.stdout


def test_one_array_gives_a_sample_for_each_row_up_to_the_limit(model):
    np.save("rows.npy", normal(100, 64))
    assert quantize(model, "--samples", 40, data="rows.npy")["samples"] == {
        "calibration": 30,
        "held": 10,
    }
    np.save("row.npy", normal(1, 64))
    assert "one usable sample" in refusal("quantize", model, "--data", "row.npy", "-o", "x.onnx")


def test_labels_make_the_measure_accuracy(tmp_path):
    seven = Image.open(SEVEN)
    for index in range(16):  # Half are labelled wrongly.
        (folder := tmp_path / "data" / ("seven", "one")[index < 8]).mkdir(
            parents=True, exist_ok=True
        )
        seven.rotate(index / 4).save(folder / f"{index}.png")
    report = quantize(DIGITS_ONNX, "--max-drop", "1%")
    assert (report["measure"], report["before"]["measure"]) == ("accuracy", 0.5)
    assert report["checks"][0]["passed"]
    assert library.pipeline("small.onnx")(SEVEN).label == "seven"
    assert quantize(DIGITS_ONNX, data="data/one")["measure"] == "agreement"


def test_large_weights_go_to_a_file_of_their_own(model, tmp_path, monkeypatch):
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights")
    monkeypatch.setattr(onnx_writing, "LARGEST_FILE", 10_000)
    (tmp_path / "out").mkdir()
    report, x = quantize(model, output="out/small.onnx"), normal(2, 64)
    assert files_in(tmp_path / "out") == ["small.onnx", "small.onnx.data"]
    assert report["after"]["file_bytes"] < report["before"]["file_bytes"] / 3
    found = run_on_own_runtime(tmp_path / "out" / "small.onnx", x)
    assert distance(found, run_on_own_runtime(model, x)) < 0.05


@pytest.mark.parametrize("opset", [7, 9, 10])
@pytest.mark.parametrize("sampling", ["nearest", "linear"])
def test_an_old_opset_keeps_its_meaning(tmp_path, opset, sampling):
    scales = [1.0, 1.0, 3.0, 2.0]
    if opset == 7:
        resize = make_node("Upsample", ["c"], ["r"], mode=sampling, scales=scales)
    else:
        resize = make_node("Upsample" if opset == 9 else "Resize", ["c", "s"], ["r"], mode=sampling)
    nodes = [
        make_node("Conv", ["x", "a"], ["h"]),
        make_node("Clip", ["h"], ["c"], min=0.0, max=6.0),
    ]
    nodes += [resize, make_node("Conv", ["r", "b"], ["o"]), make_node("Softmax", ["o"], ["y"])]
    weights = {
        "a": normal(32, 16, 3, 3) / 12,
        "b": normal(16, 32, 3, 3) / 17,
        "s": np.float32(scales),
    }
    data, x = save_samples(tmp_path, (1, 16, 8, 8), 8)
    built = make_model(nodes, {"x": x, **weights}, ["y"], weights, opset)
    built.ir_version = 3
    built.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    (tmp_path / "r.json").write_text('{"layers": {"h": "static8", "o": "static8"}}')
    quantize(path := save(built, tmp_path), "--recipe", "r.json", data=data)
    assert (
        distance(run_on_own_runtime(tmp_path / "small.onnx", x), run_on_own_runtime(path, x)) < 0.05
    )


def test_onnx_runtime_leaves_a_float_layer_between_static_ones_alone(tmp_path):
    nodes = [make_node("Conv", [x, w], [y]) for x, w, y in ("xah", "hbi", "icy")]
    # One scale for all of `b` would wipe out the weights of its last channels.
    weights = {"a": normal(8, 4, 1, 1), "b": normal(8, 8, 1, 1) / 3, "c": normal(4, 8, 1, 1)}
    weights["a"][0], weights["b"][0, 0] = 0, 1000
    nodes.append(make_node("Abs", ["h"], ["z"]))  # This rules out equalization.
    data, x = save_samples(tmp_path, (1, 4, 8, 8))
    path = save(make_model(nodes, {"x": x}, ["y", "z"], weights), tmp_path)
    (tmp_path / "r.json").write_text('{"layers": {"h": "static8", "i": "float", "y": "static8"}}')
    quantize(path, "--recipe", "r.json", data=data)
    assert (
        distance(run_on_own_runtime(tmp_path / "small.onnx", x), run_on_own_runtime(path, x)) < 0.05
    )


def test_weights_are_found_behind_a_cast_a_reshape_and_a_transpose(tmp_path):
    nodes = [make_node("Cast", ["half"], ["a"], to=1), make_node("Reshape", ["a", "sizes"], ["b"])]
    nodes += [make_node("Transpose", ["b"], ["c"]), make_node("MatMul", ["x", "c"], ["y"])]
    weights = {"half": normal(4, 32, 64).astype(np.float16), "sizes": np.array([128, -1])}
    path, x = save(make_model(nodes, {"x": normal(2, 64)}, ["y"], weights), tmp_path), normal(2, 64)
    report = nncli_json("quantize", path, "-o", "small.onnx")
    assert report["after"]["file_bytes"] < 0.6 * report["before"]["file_bytes"]
    found = run_on_own_runtime(tmp_path / "small.onnx", x)
    assert distance(found, run_on_own_runtime(path, x)) < 0.02


def test_weights_of_other_operators_and_of_branches_shrink_too(tmp_path):
    def branch(name, weights):
        output = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        return onnx.helper.make_graph(
            [make_node("MatMul", ["h", weights], [name])], name, [], [output]
        )

    branches = {"then_branch": branch("first", "b"), "else_branch": branch("second", "b")}
    nodes = [
        make_node("ConvTranspose", ["x", "a"], ["h"]),
        make_node("If", ["yes"], ["y"], **branches),
    ]
    weights = {"a": normal(32, 16, 29), "b": normal(32, 256), "yes": np.array(True)}
    data, x = save_samples(tmp_path, (1, 32, 4), 8)
    report = quantize(
        path := save(make_model(nodes, {"x": x}, ["y"], weights), tmp_path), data=data
    )
    assert report["after"]["file_bytes"] < 0.3 * report["before"]["file_bytes"]
    assert "subgraph" in report["kept_wider"][1]["reason"]
    assert (
        distance(run_on_own_runtime(tmp_path / "small.onnx", x), run_on_own_runtime(path, x)) < 0.02
    )


@pytest.fixture
def text_model(tmp_path):
    """Return a folder whose model uses one table for its embeddings and for its scores."""
    (folder := tmp_path / "source").mkdir()
    write_tokenizer(folder)
    write_json(folder, "config.json", {"max_position_embeddings": 16})
    nodes = [
        make_node("Gather", ["table", "input_ids"], ["h"]),
        make_node("MatMul", ["h", "copy"], ["y"]),
    ]
    weights = {"table": normal(128, 64), "copy": normal(128, 64).T}
    save(
        make_model(nodes, {"input_ids": np.zeros((1, 3), int)}, ["y"], weights, shapes="free"),
        folder,
    )
    (tmp_path / "texts.txt").write_text("good film\nbad book\n" * 3 + "a very good book " * 9)
    return folder


@pytest.mark.parametrize(("bits", "share"), [(8, 0.16), (4, 0.09)])
def test_side_files_are_copied_and_tied_weights_stored_once(text_model, tmp_path, bits, share):
    (tmp_path / "out").mkdir()
    report = quantize(text_model, "--bits", bits, data="texts.txt", output="out/model.onnx")
    assert report["after"]["file_bytes"] < share * report["before"]["file_bytes"]
    assert files_in(tmp_path / "out") == ["config.json", "model.onnx", "tokenizer.json"]
    nncli("run", "out", "--text", "good book")
    found, expected = (
        run_on_own_runtime(folder / "model.onnx", np.array([[2, 4, 100]]))
        for folder in (tmp_path / "out", text_model)
    )
    assert distance(found, expected) < 0.8 / 2 ** (bits - 2)


def test_another_models_side_file_is_not_replaced(text_model, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    assert "another folder" in refusal("quantize", text_model, "-o", "small.onnx")
    assert (tmp_path / "config.json").read_text() == "{}"


def test_a_language_model_in_4_bits_generates(tmp_path):
    source, rng = save_decoder(tmp_path / "source"), np.random.default_rng(0)
    write_json(
        tmp_path / "source", "genai_config.json", {"model": {"decoder": {"filename": "model.onnx"}}}
    )
    (tmp_path / "data").mkdir(), (tmp_path / "out").mkdir()
    for index in range(8):
        np.savez(f"data/{index}.npz", input_ids=rng.integers(WORDS, size=(1, 40)))
    report = quantize("source", "--bits", 4, output="out/small.onnx")
    assert report["measure"] == "kl_divergence"
    assert 0 < report["after"]["measure"] < 0.05
    assert list(modes_of(report).values()).count("blocks4") > len(report["layers"]) / 2
    ids, small = [5, 17, 3], onnx.load("out/small.onnx")
    assert distance([peer_logits(small, ids)], [peer_logits(source, ids)]) < 0.3
    (tokens,) = library.load_generator("out").generate_many([ids], max_tokens=2, stop_tokens=())
    scores = peer_logits(small, ids)[-1]
    assert len(tokens) == 2
    assert scores[tokens[0]] > scores.max() - 0.1


def test_a_tflite_file_keeps_its_metadata_its_archive_and_all_signatures(tmp_path):
    def graph():
        x, weights = tflite.fed(normal(1, 64)), tflite.const(normal(128, 64))
        options = tflite.options("FullyConnected")
        return tflite.Graph(
            tflite.Op("FULLY_CONNECTED", [x, weights, None], tflite.result(shape=(1, 128)), options)
        )

    signatures = {"one": (0, ["x"], ["y"]), "two": (1, ["a"], ["b"])}
    path = tflite.save(graph(), graph(), signatures=signatures, metadata={"notes": b"keep these"})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    data, x = save_samples(tmp_path, (1, 64), 8)
    report = quantize(path, data=data, output="small.tflite")
    assert report["after"]["file_bytes"] < report["before"]["file_bytes"] / 5
    assert zipfile.ZipFile("small.tflite").read("labels.txt") == b"cat\ndog"
    assert b"keep these" in (tmp_path / "small.tflite").read_bytes()
    found, expected = (
        library.load(one, signature="two").run({"a": x})["b"] for one in ("small.tflite", path)
    )
    assert 0 < distance([found], [expected]) < 0.02


def test_the_micro_target_names_an_operator_without_an_integer_form(tmp_path):
    inputs, y = [tflite.fed(normal(1, 8)), normal(4, 8), None], tflite.result(shape=(1, 4))
    layer = tflite.Op("FULLY_CONNECTED", inputs, y, tflite.options("FullyConnected"))
    path = tflite.save(tflite.Graph(layer, tflite.Op("SIN", [y], tflite.result(shape=(1, 4)))))
    arguments = "--data", save_samples(tmp_path, (1, 8))[0], "-o", "small.tflite"
    assert "(SIN)" in refusal("quantize", path, *arguments, "--target", "tflite-micro", code=1)
