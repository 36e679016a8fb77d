"""`load_generator`, `nncli generate`, and the other commands on a language model."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import nncli as library
from nncli.cli import main
from support.commands import DIGITS_ONNX, nncli, nncli_json, refusal
from support.decoders import CONTEXT, WORDS, peer_logits, save_decoder
from support.hub import serve

PROMPT = [11, 12, 13, 14]
TEMPLATE = (
    "{% for one in messages %}<{{ one.role }}> {{ one.content }} <turn> {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
ROLES = ["?", "<system>", "<user>", "<assistant>", "<turn>"]
SYSTEM, USER, ASSISTANT, TURN = 1, 2, 3, 4


def save_tokenizer(folder, spell="w{}".format, special=(), **settings):
    words = [*ROLES, *map(spell, range(len(ROLES), WORDS))]
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.WhitespaceSplit(),
        decoders.WordPiece(),
    )
    tokenizer.add_special_tokens(list(special))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def greedy(folder):
    """What ONNX Runtime continues some tokens with."""
    model = save_decoder(folder)
    save_tokenizer(folder, chat_template=TEMPLATE)

    def continuation(ids, count):
        text = list(ids)
        for _ in range(count):
            text.append(int(peer_logits(model, text)[-1].argmax()))
        return text[len(ids) :]

    return continuation


def piped(text, *arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), text, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_it_takes_the_likeliest_tokens(folder, greedy):
    generator = library.load_generator(folder, threads=2)
    tokens = list(generator.generate(np.array(PROMPT), max_tokens=12))
    assert tokens == greedy(PROMPT, 12)
    assert {type(token) for token in tokens} == {int}
    assert list(generator.generate(PROMPT, max_tokens=0)) == []


def test_it_ends_before_a_stop_token_which_is_the_models_own_by_default(folder, greedy):
    expected = greedy(PROMPT, 6)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [expected[3]]}))
    generator = library.load_generator(folder / "model.onnx")
    assert list(generator.generate(PROMPT)) == expected[: expected.index(expected[3])]
    assert list(generator.generate(PROMPT, max_tokens=6, stop_tokens=())) == expected


def test_it_ends_when_the_context_is_full(folder, greedy):
    generator, prompt = library.load_generator(folder), [7] * (CONTEXT - 2)
    assert generator.context_length == CONTEXT
    assert list(generator.generate(prompt)) == greedy(prompt, 3)


def test_generations_run_at_once_without_meeting(folder, greedy):
    generator, prompts = library.load_generator(folder, threads=2), [[n] * n for n in range(1, 7)]
    expected = [greedy(prompt, 10) for prompt in prompts]
    streams = [generator.generate(prompt, max_tokens=10) for prompt in prompts]
    assert np.transpose(list(zip(*streams, strict=True))).tolist() == expected
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda ids: list(generator.generate(ids, max_tokens=10)), prompts * 3)
        assert list(found) == expected * 3


def test_a_seed_repeats_the_draws(folder, greedy):
    generator = library.load_generator(folder)
    first, again, other = (
        list(generator.generate(PROMPT, max_tokens=20, temperature=1, seed=n)) for n in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("ids", "options", "cause"),
    [
        ([], {}, "the prompt is empty"),
        ("hello", {}, "flat list of token ids"),
        (np.array([PROMPT]), {}, "flat list of token ids"),
        ([1.5], {}, "whole numbers"),
        ([WORDS], {}, f"no token {WORDS}"),
        ([-1], {}, "no token -1"),
        ([1] * (CONTEXT + 1), {}, "401 tokens, but the context length is 400"),
        (PROMPT, {"max_tokens": -1}, "max_tokens must be"),
        (PROMPT, {"temperature": np.nan}, "the temperature must be"),
        (PROMPT, {"top_p": 0}, "top_p must be"),
        (PROMPT, {"top_k": 0}, "top_k must be"),
        (PROMPT, {"num_beams": 0}, "num_beams must be"),
        (PROMPT, {"logit_bias": {WORDS: 1}}, "no token id of the model"),
    ],
)
def test_a_bad_request_is_refused_at_the_call(folder, greedy, ids, options, cause):
    with pytest.raises(library.InputError, match=cause):
        library.load_generator(folder).generate(ids, **options)


def test_the_command_streams_the_answer_and_then_its_speed(folder, greedy):
    result = nncli("generate", folder, "w11 w12", "--raw", "--max-tokens", 5)
    words = [ROLES[n] if n < len(ROLES) else f"w{n}" for n in greedy([11, 12], 5)]
    assert result.stdout == "".join(f" {word}" for word in words) + "\n"
    assert "Read 2 tokens at" in result.stderr
    assert "--max-tokens allows more" in result.stderr


def test_the_prompt_is_a_turn_in_the_chat_template(folder, greedy):
    answer = nncli_json("generate", folder, "w11", "--system", "w12", "--max-tokens", 4)
    assert answer["tokens"] == greedy([SYSTEM, 12, TURN, USER, 11, TURN, ASSISTANT], 4)
    assert (answer["prompt_tokens"], answer["stopped_by"]) == (7, "max_tokens")


def test_a_chat_keeps_its_cache_between_turns(folder, greedy):
    options = "--chat", "--max-tokens", 3, "--format", "json"
    lines = piped(b"\xef\xbb\xbfw11\r\n\r\nw12\r\n", "generate", folder, *options).stdout
    first, second = map(json.loads, lines.splitlines())
    asked = [USER, 11, TURN, ASSISTANT]
    assert first["tokens"] == greedy(asked, 3)
    assert second["tokens"] == greedy(
        [*asked, *first["tokens"], TURN, USER, 12, TURN, ASSISTANT], 3
    )
    assert (first["cached_tokens"], second["cached_tokens"]) == (0, 6)


def test_flags_end_the_answer_at_a_text_and_penalize_repeats(folder, greedy):
    tokens, options = greedy([11, 12], 5), ("w11 w12", "--raw", "--max-tokens", 30)
    answer = nncli_json("generate", folder, *options, "--stop", "none", "--stop", f" w{tokens[2]}")
    assert (answer["text"], answer["stopped_by"]) == (" w{} w{}".format(*tokens), "stop_string")
    (folder / "generation_config.json").write_text(json.dumps({"stop_strings": f" w{tokens[2]}"}))
    assert nncli_json("generate", folder, *options)["text"] == answer["text"]
    (folder / "generation_config.json").unlink()
    tokens = nncli_json("generate", folder, *options, "--repetition-penalty", 99)["tokens"]
    assert len({11, 12, *tokens}) == 32
    assert "must be a number above 0" in refusal(
        "generate", folder, "w11", "--repetition-penalty", 0
    )


def test_a_file_of_prompts_gets_a_row_for_each_line(folder, greedy, tmp_path):
    chat = [{"role": "system", "content": "w12"}, {"role": "user", "content": "w11"}]
    lines = [
        "{",
        {"id": "a", "prompt": "w11"},
        "",
        {"messages": chat},
        '"w11"',
        {"prompt": "w1 " * 500},
    ]
    text = "\r\n".join(x if isinstance(x, str) else json.dumps(x) for x in lines)
    (tmp_path / "prompts.jsonl").write_text(text, "utf-8-sig", newline="")
    (tmp_path / "prompts.txt").write_text("w11\n")
    options = "generate", folder, "--max-tokens", 3, "--input"
    result = nncli(*options, tmp_path / "prompts.jsonl", code=2)
    broken, named, chatted, bare, long = rows = list(map(json.loads, result.stdout.splitlines()))
    assert [row["line"] for row in rows] == [1, 2, 4, 5, 6]
    assert (named["id"], named["tokens"]) == ("a", greedy([USER, 11, TURN, ASSISTANT], 3))
    assert chatted["tokens"] == greedy([SYSTEM, 12, TURN, USER, 11, TURN, ASSISTANT], 3)
    assert "cut off 3 answers" in result.stderr
    assert "not JSON" in broken["error"]
    assert "context length" in long["error"]
    plain = json.loads(nncli(*options, tmp_path / "prompts.txt").stdout)
    assert plain["text"] == bare["text"] == named["text"]


def test_a_typed_special_token_stays_text(folder, greedy):
    save_tokenizer(folder, special=["<end>"], chat_template=TEMPLATE)
    answer = nncli_json("generate", folder, "<end>", "--max-tokens", 2)
    assert answer["tokens"] == greedy([USER, 0, TURN, ASSISTANT], 2)


def test_generated_text_sends_no_control_codes(folder, greedy):
    save_tokenizer(folder, "\x1b]0;\x07\x9b\r{}".format)
    text = nncli("generate", folder, "?", "--max-tokens", 8).stdout
    assert "]0;" in text
    assert not set(text) & set("\x1b\x07\x9b\r")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% for %}", "chat template failed"),
        ("{{ raise_exception('no system role') }}", "refuses this conversation: no system role"),
        (None, "this model has none"),
    ],
)
def test_a_template_runs_in_a_sandbox(folder, greedy, template, cause):
    save_tokenizer(folder, chat_template=template)
    assert cause in refusal("generate", folder, "w11", "--system", "w12")


def test_what_is_missing_is_named(folder, greedy, monkeypatch):
    assert "no language model that can generate" in refusal("generate", DIGITS_ONNX, "w11")
    assert "has no model.onnx" in refusal("generate", folder.parent, "w11")
    assert "context length is 400" in refusal("generate", folder, "w11 " * CONTEXT)
    (folder / "config.json").write_text("{")
    assert "config.json" in refusal("generate", folder, "w11")
    (folder / "config.json").unlink()
    (folder / "tokenizer.json").write_text("[]")
    assert "cannot read" in refusal("generate", folder, "w11")
    (folder / "tokenizer.json").unlink()
    assert "no tokenizer.json" in refusal("generate", folder, "w11")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    (folder / "tokenizer.json").write_text("{}")
    assert "`text` extra" in refusal("generate", folder, "w11")


def test_a_repository_on_the_hub_stands_for_its_model(folder, greedy, tmp_path, monkeypatch):
    (folder / "onnx").mkdir()
    shutil.move(folder / "model.onnx", folder / "onnx")
    serve(monkeypatch, folder, tmp_path / "cache")
    answer = nncli_json("generate", "hf://owner/repo", "w11", "--raw", "--max-tokens", 3)
    assert answer["tokens"] == greedy([11], 3)
    assert library.load_generator("hf://owner/repo/onnx/model.onnx").context_length == CONTEXT


@pytest.mark.parametrize("form", ["grouped", "spelled"])
def test_run_starts_from_an_empty_cache(folder, form, tmp_path):
    model = save_decoder(folder, form=form)
    assert nncli_json("run", folder)["outputs"][0]["shape"][-1] == WORDS
    np.save(tmp_path / "ids.npy", [PROMPT])
    nncli("run", folder, "-i", f"input_ids={tmp_path / 'ids.npy'}", "-o", tmp_path / "out.npz")
    logits = np.load(tmp_path / "out.npz")["logits"][0]
    np.testing.assert_allclose(logits, peer_logits(model, PROMPT), atol=1e-4)


def test_profile_shows_the_prompt_and_a_token_apart(folder, greedy):
    profile = nncli_json("profile", folder, "--runs", 2)
    token = profile["token"]
    assert token["read_bytes"] == token["weight_bytes"] + token["after_tokens"] * 4 * 2 * 16 * 4
    rate = token["read_bytes"] * token["tokens_per_second"]
    assert token["bandwidth_share"] == pytest.approx(rate / token["memory_bytes_per_second"], 0.01)
    text = nncli("profile", folder, "--runs", 2).stdout
    assert all(part in text for part in ("The prompt, of", "One token after it", "Bandwidth"))


def test_compare_gives_the_top_tokens_agreement_and_the_divergence(folder, tmp_path):
    ids = list(range(40))
    p, q = (
        peer_logits(save_decoder(tmp_path / precision, precision=precision), ids)
        for precision in ("float32", "int4")
    )
    np.save(tmp_path / "ids.npy", [ids])
    arguments = tmp_path / "float32", tmp_path / "int4", "-i", f"input_ids={tmp_path / 'ids.npy'}"
    found = nncli_json("compare", *arguments, code=1)["tokens"]
    p, q = (np.exp(x) / np.exp(x).sum(1, keepdims=True) for x in (p, q))
    assert found["top_token_agreement"] == pytest.approx(np.mean(p.argmax(1) == q.argmax(1)))
    assert found["mean_kl_divergence"] == pytest.approx((p * np.log(p / q)).sum(1).mean(), 1e-3)
