"""Test what the files beside a model say about its images, sounds, scores and embeddings."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from safetensors.numpy import save_file

from nncli import pipeline
from support.commands import nncli, nncli_json, refusal, write_identity, write_model
from support.text_models import TABLE, write_encoder, write_json

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
STATED = dict(zip(("image_mean", "image_std"), IMAGENET, strict=True))
IMAGES = "float[n, 3, h, w]"


def processor(kind, **settings):
    return "preprocessor_config.json", {"image_processor_type": f"{kind}ImageProcessor", **settings}


def timm(**settings):
    usual = {"input_size": [3, 8, 8], "mean": IMAGENET[0], "std": IMAGENET[1]}
    return "config.json", {"pretrained_cfg": usual | settings}


@pytest.mark.parametrize(
    ("file", "size", "resample", "crop", "statistics"),
    [
        (processor("ViT", size=8), (8, 8), BILINEAR, None, (0.5, 0.5)),
        (processor("ViT", do_resize=False, do_normalize=False), (30, 20), BILINEAR, None, (0, 1)),
        (
            processor("CLIP", size={"shortest_edge": 10}, crop_size=8, **STATED),
            *((15, 10), BICUBIC, (3, 1, 11, 9), IMAGENET),
        ),
        (
            processor("ConvNext", size=8, crop_pct=0.5, resample=3, **STATED),
            *((24, 16), BICUBIC, (8, 4, 16, 12), IMAGENET),
        ),
        (
            processor("Detr", size={"shortest_edge": 16, "longest_edge": 18}, do_pad=True),
            *((18, 12), BILINEAR, None, IMAGENET),
        ),
        (timm(crop_pct=0.8), (15, 10), BICUBIC, (4, 1, 12, 9), IMAGENET),
    ],
)
def test_an_image_is_prepared_as_its_processor_says(
    tmp_path, file, size, resample, crop, statistics
):
    write_identity(tmp_path, IMAGES)
    write_json(tmp_path, *file)
    mean, std = statistics
    expected = (np.asarray(PHOTO.resize(size, resample).crop(crop)) / 255 - mean) / std
    got = pipeline(tmp_path)(PHOTO)["y"]
    np.testing.assert_allclose(got[0].transpose(1, 2, 0), expected, atol=1e-5)


@pytest.mark.parametrize("step", [{"do_pad": True}, {"do_thumbnail": True}, {"size_divisor": 32}])
def test_an_unknown_step_refuses_images_but_not_arrays(tmp_path, step):
    write_identity(tmp_path, IMAGES)
    write_json(tmp_path, *processor("ViT", **step))
    PHOTO.save("photo.png")
    np.save("x.npy", np.full((1, 3, 2, 2), 7, np.float32))
    (name,) = step
    assert name in refusal("run", ".", "-i", "photo.png")
    assert name in nncli_json("inspect", ".")["refusals"][0]
    assert nncli_json("run", ".", "-i", "x.npy")["outputs"][0]["mean"] == 7


def test_inspect_gives_the_source_of_each_fact(tmp_path):
    write_model(
        tmp_path,
        """(float[n, c, h, w] x) => (float[n, 1, h, w] y)
        <float[1, 3, 1, 1] weights = {1, 1, 1}> { y = Conv(x, weights) }""",
    )
    write_json(tmp_path, *processor("ViT", size=8))
    facts = {x["name"]: (x["value"], x["source"]) for x in nncli_json("inspect", ".")["card"]}
    assert facts["size c"] == ("3", "the weights")
    assert facts["resize"] == ("to 8x8, bilinear", "preprocessor_config.json")


def test_a_sound_is_resampled_and_normalized(tmp_path):
    write_identity(tmp_path, "float[1, t]")
    settings = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 4000}
    write_json(tmp_path, "preprocessor_config.json", settings)
    soundfile.write("x.wav", 0.2 + 0.1 * np.sin(np.arange(8000) / 9), 8000)
    nncli("run", ".", "-i", "x.wav", "-o", "y.npy")
    got = np.load("y.npy")
    assert (got.size, got.mean(), got.std()) == pytest.approx((4000, 0, 1), abs=1e-3)


def test_a_model_of_spectrograms_refuses_a_sound(tmp_path):
    write_identity(tmp_path, "float[1, 80, t]")
    write_json(tmp_path, "preprocessor_config.json", {"feature_size": 80, "sampling_rate": 16000})
    soundfile.write("x.wav", np.zeros(100), 16000)
    assert "the model takes a spectrogram" in refusal("run", ".", "-i", "x.wav")


@pytest.mark.parametrize(
    ("problem", "scores"),
    [
        ("single_label_classification", [0.880797, 0.119203]),
        ("multi_label_classification", [0.952574, 0.731059]),
        ("regression", [3, 1]),
    ],
)
def test_the_answer_is_scored_as_the_problem_asks_and_top_is_not(tmp_path, problem, scores):
    write_identity(tmp_path, "float[1, 2]")
    labels = {"0": "no", "1": "yes"}
    write_json(tmp_path, "config.json", {"id2label": labels, "problem_type": problem})
    run = nncli_json("run", ".", "-i", "x=1,3")
    assert [one["label"] for one in run["answer"]] == ["yes", "no"]
    assert [one["score"] for one in run["answer"]] == pytest.approx(scores, abs=1e-6)
    assert [one["score"] for one in run["outputs"][0]["top"]] == [3, 1]


def write_modules(folder, *kinds):
    places = {kind: f"{at}_{kind}" for at, kind in enumerate(("Pooling", *kinds), 1)}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": x} for k, x in places.items()]
    write_json(folder, "modules.json", modules)
    write_json(folder, "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})


def test_every_module_of_an_embedding_is_applied(tmp_path):
    write_encoder(tmp_path)
    write_modules(tmp_path, "Dense", "Normalize")
    write_json(tmp_path, "2_Dense/config.json", {"activation_function": "torch.nn.Tanh"})
    matrix, bias = TABLE[:2].copy(), np.float32([0.5, -0.25])
    save_file({"linear.weight": matrix, "linear.bias": bias}, "2_Dense/model.safetensors")
    expected = np.tanh(matrix @ TABLE[[2, 4, 3]].mean(0) + bias)
    got = pipeline(tmp_path)("good").vector
    np.testing.assert_allclose(got, expected / np.linalg.norm(expected), atol=1e-6)


def test_a_layer_norm_module_is_applied_with_its_weights(tmp_path):
    write_encoder(tmp_path)
    write_modules(tmp_path, "LayerNorm")
    write_json(tmp_path, "2_LayerNorm/config.json", {"dimension": 3})
    scale, shift = np.float32([2, -1, 0.5]), np.float32([0.25, 0, -3])
    save_file({"norm.weight": scale, "norm.bias": shift}, "2_LayerNorm/model.safetensors")
    pooled = TABLE[[2, 4, 3]].mean(0)
    centred = pooled - pooled.mean()
    expected = centred / np.sqrt(np.mean(centred**2) + 1e-5) * scale + shift
    np.testing.assert_allclose(pipeline(tmp_path)("good").vector, expected, atol=1e-6)

    save_file({"norm.weight": scale[:2], "norm.bias": shift[:2]}, "2_LayerNorm/model.safetensors")
    assert "do not take 3 values" in refusal("run", ".", "--text", "good")


def test_an_unknown_module_is_refused(tmp_path):
    write_encoder(tmp_path)
    write_modules(tmp_path, "LSTM")
    assert "LSTM" in refusal("run", ".", "--text", "good")


def test_a_text_gets_its_prompt_and_is_cut_where_the_settings_say(tmp_path):
    write_encoder(tmp_path)
    write_json(tmp_path, "sentence_bert_config.json", {"max_seq_length": 5, "do_lower_case": True})
    write_json(tmp_path, "config_sentence_transformers.json", {"prompts": {"query": "book "}})
    got = pipeline(tmp_path, prompt="query")("GOOD film bad bad").vector
    np.testing.assert_allclose(got, TABLE[[2, 7, 4, 6, 3]].mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "contents"),
    [("model.safetensors", b"\x02\0\0\0\0\0\0\0{}"), ("model.gguf", b"GGUF\x03\0\0\0" + bytes(16))],
)
def test_a_checkpoint_is_refused_with_the_way_to_export_it(name, contents):
    Path(name).write_bytes(contents)
    for model in (name, "."):
        assert "optimum-cli export onnx" in refusal("run", model)


@pytest.mark.parametrize("address", ["owner/repo", "https://huggingface.co/owner/repo"])
def test_an_address_in_another_form_is_respelled(address):
    assert "hf://owner/repo" in refusal("run", address)
