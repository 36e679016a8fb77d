"""An encoder-decoder answers as ONNX Runtime does without a cache, in each form of its export."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import nncli as library
from nncli.runtime.generation import head
from nncli.runtime.generation.decoder import CopyingDecoder
from nncli.runtime.generation.paged import PagedDecoder
from support.commands import nncli, nncli_json, refusal
from support.decoders import WORDS
from support.encoder_decoders import POSITIONS, START, save_encoder_decoder
from support.hub import serve
from support.text_models import write_json

RNG = np.random.default_rng(2)
SOURCES = [RNG.integers(2, WORDS, size).tolist() for size in (5, 50, 1)]


def decoder_of(generator):
    return generator._model._scheduler._decoder_for(1)


def assert_greedy(generator, peer, count, margin):
    """Assert that each token of each answer is within the margin of ONNX Runtime's best."""
    answers = generator.generate_many(SOURCES, max_tokens=count, stop_tokens=())
    for source, answer in zip(SOURCES, answers, strict=True):
        logits = peer(source, answer[:-1])
        assert len(answer) == count
        assert (logits.max(1) - logits[range(count), answer]).max() <= margin
    return answers


@pytest.mark.parametrize(
    ("style", "form", "precision", "margin"),
    [
        ("t5", "merged", "float32", 1e-4),
        ("bart", "split", "float32", 1e-4),
        ("t5", "split", "int4", 0.01),
        ("bart", "merged", "float16", 0.03),
        # ONNX Runtime quantizes the whole answer by one scale, and a decode step only its token.
        ("t5", "merged", "dynamic", 0.15),
    ],
)
def test_each_export_is_paged(style, form, precision, margin, tmp_path):
    peer = save_encoder_decoder(tmp_path, style, form, precision)
    generator = library.load_generator(tmp_path, threads=2)
    answers = assert_greedy(generator, peer, 52, margin)
    assert list(generator.generate(SOURCES[0], max_tokens=52, stop_tokens=())) == answers[0]
    assert isinstance(decoder_of(generator), PagedDecoder)
    assert decoder_of(generator).network.model.output_names == ["logits"]


@pytest.mark.parametrize(
    ("form", "precision", "margin"), [("uncached", "float32", 1e-4), ("merged", "dynamic", 0.15)]
)
def test_an_export_that_cannot_be_paged_runs_as_it_is(form, precision, margin, tmp_path):
    peer = save_encoder_decoder(tmp_path, "t5", form, precision)
    generator = library.load_generator(tmp_path, precision="exact")
    assert isinstance(decoder_of(generator), CopyingDecoder)
    assert_greedy(generator, peer, 4, margin)


@pytest.mark.parametrize("options", [{"backends": ["reference"]}, {"precision": "int16"}, {}])
def test_a_forced_prefix_is_read_in_one_run_with_a_causal_mask(options, tmp_path):
    peer = save_encoder_decoder(tmp_path / "model")
    for _ in range(1 if options else 2):  # The second load is from the cache.
        model = library.load_generator(tmp_path / "model", cache=tmp_path, **options)._model
    source, atol = model.text_source(SOURCES[1]), 0.02 if "precision" in options else 1e-4
    for count in (3, 50):
        answer = SOURCES[1][:count]
        expected = peer(SOURCES[1], answer)[-1]
        np.testing.assert_allclose(model.logits([START, *answer], source), expected, atol=atol)


def test_a_float16_models_likeliest_tokens_are_rescored(tmp_path, monkeypatch):
    monkeypatch.setattr(head, "_LARGE", 64)
    monkeypatch.setattr(head, "_RESCORED", 8)
    monkeypatch.setattr("nncli.runtime.generation.paging._LEAST_SCREENED_SHARE", 0.1)
    peer = save_encoder_decoder(tmp_path, "bart", precision="widened")
    model, expected = library.load_generator(tmp_path)._model, peer(SOURCES[1], [5])[-1]
    errors = np.abs(model.logits([START, 5], model.text_source(SOURCES[1])) - expected)
    assert errors[expected.argsort()[-6:]].max() < 2e-3 < errors.max() < 0.03


def test_only_learned_positions_limit_the_lengths(tmp_path):
    save_encoder_decoder(tmp_path / "t5")
    save_encoder_decoder(tmp_path / "bart", "bart")
    t5, bart = (library.load_generator(tmp_path / name) for name in ("t5", "bart"))
    assert (t5.context_length, bart.context_length) == (None, POSITIONS)
    with pytest.raises(library.InputError, match=f"context length is {POSITIONS}"):
        bart.generate([2] * (POSITIONS + 1))
    generation = bart.generate([2], stop_tokens=())
    assert (len(list(generation)), generation.stopped_by) == (POSITIONS, "context_length")


def save_tokenizer(folder):
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    tokenizer.save(str(folder / "tokenizer.json"))


def test_run_decodes_as_generate_does_and_says_when_it_cuts_an_answer(tmp_path):
    save_encoder_decoder(tmp_path)
    save_tokenizer(tmp_path)
    settings = {"max_length": 5, "min_length": 5, "encoder_repetition_penalty": 1e6}
    write_json(tmp_path, "generation_config.json", settings)
    text = " ".join(f"w{n}" for n in range(20, 28))
    result = nncli("run", tmp_path, "--text", text, "--format", "json")
    report, generated = json.loads(result.stdout), nncli_json("generate", tmp_path, text)
    assert set(generated["tokens"]) <= set(range(20, 28))
    assert report["answer"] == [{"generated_text": generated["text"]}]
    assert report["stopped_by"] == generated["stopped_by"] == "max_tokens"
    assert "cut off" in result.stderr


def test_an_answer_that_fills_the_decoder_is_not_blamed_on_max_tokens(tmp_path):
    save_encoder_decoder(tmp_path)
    save_tokenizer(tmp_path)
    answer = nncli_json("generate", tmp_path, "w5", "--min-tokens", 2000)
    assert (len(answer["tokens"]), answer["stopped_by"]) == (1024, "context_length")


def test_the_command_takes_the_float_files_or_a_variant(tmp_path, monkeypatch):
    hub = tmp_path / "hub"
    peers = {
        None: save_encoder_decoder(hub / "onnx"),
        "q4": save_encoder_decoder(hub / "onnx", "t5", "split", "int4", "_q4"),
    }
    save_tokenizer(hub)
    settings = {"max_length": 5, "min_length": 5, "forced_bos_token_id": 7}
    write_json(hub, "generation_config.json", settings)
    fetched = serve(monkeypatch, hub, tmp_path / "cache")
    for variant, peer in peers.items():
        fetched.clear()
        flags = ("--variant", variant, "--first-token", "w9") if variant else ()
        answer = nncli_json("generate", "hf://owner/repo", "w5 w6", *flags)
        tokens = answer["tokens"]
        assert tokens == [9 if variant else 7, *peer([5, 6], tokens[:3]).argmax(1)[1:]]
        assert answer["text"] == " ".join(f"w{token}" for token in tokens)
        assert {"_q4" in name for _, name, _ in fetched if ".onnx" in name} == {bool(variant)}
    for location in (hub, "hf://owner/repo"):
        assert "choose from q4" in refusal("generate", location, "w5", "--variant", "q8")
    (hub / "onnx/decoder_model_q4.onnx").unlink()
    assert "needs the decoder_model.onnx" in refusal("generate", hub, "w5", "--variant", "q4")
    (hub / "onnx/encoder_model.onnx").unlink()
    assert "put its encoder_model.onnx beside it" in refusal("generate", hub, "w5")
