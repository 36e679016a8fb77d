"""Streamed text against the tokenizer's own decoding, stop strings, and chat templates' names."""

import json
import random

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from nncli import InputError
from nncli._generation.text import TextCodec
from nncli._model_folder import ModelFolder


def byte_fallback():
    words = ["<s>", "</s>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {word: at for at, word in enumerate(words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), *steps])
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def byte_level():
    # One token has the last byte of 猫 and the first of the next character.
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "«ç"]
    tokenizer = Tokenizer(models.BPE({word: at for at, word in enumerate(words)}, [("«", "ç")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def codec_of(tokenizer, **files):
    contents = {f"{name}.json": json.dumps(value).encode() for name, value in files.items()}
    contents["tokenizer.json"] = tokenizer.to_str().encode()
    return TextCodec(ModelFolder(None, contents), None)


@pytest.mark.parametrize("make", [byte_fallback, byte_level])
def test_the_pieces_add_up_to_what_the_tokenizer_decodes(make):
    tokenizer, draw = make(), random.Random(0)
    codec, parts = codec_of(tokenizer), ["a", " a", " ", "\n", "é", "猫", "😀", "\ufffd", "<s>"]
    for _ in range(300):
        prompt, answer = (codec.encode("".join(draw.choices(parts, k=k))) for k in (3, 6))
        expected = tokenizer.decode(prompt + answer).removeprefix(tokenizer.decode(prompt))
        assert "".join(codec.stream(prompt).pieces(answer)) == expected


def test_bad_bytes_cost_no_character_before_them():
    codec = codec_of(byte_fallback())
    cat, word = codec.encode("猫"), codec.encode(" a")
    assert list(codec.stream().pieces([*cat, cat[1], *word])) == ["猫", "\ufffd a"]
    assert list(codec.stream(cat).pieces([*cat, cat[0]])) == ["猫", "\ufffd"]


@pytest.mark.parametrize(
    ("text", "stops", "expected", "stopped_at", "unread"),
    [
        ("one\n\ntwo", ["\n\n"], "one", "\n\n", "two"),
        ("xxxy!", ["xxy"], "x", "xxy", "!"),
        ("one\n", ["\n\n"], "one\n", None, ""),
        ("wxyz", ["wxyz", "xy"], "w", "xy", "z"),
        ("x猫y", ["猫"], "x", "猫", "y"),
        ("x</s>y", ["xy", "</s>"], "x", "</s>", "y"),
    ],
)
def test_a_stop_string_ends_the_text_and_is_left_out(text, stops, expected, stopped_at, unread):
    codec = codec_of(byte_fallback())
    stream, tokens = codec.stream((), stops), iter(codec.encode(text))
    assert "".join(stream.pieces(tokens)) == expected
    assert (stream.stopped_at, list(tokens)) == (stopped_at, codec.encode(unread))


def test_an_empty_stop_string_is_refused():
    with pytest.raises(InputError, match="must not be empty"):
        codec_of(byte_level()).stream((), [""])


@pytest.mark.parametrize(("newer", "end"), [({}, "old"), ({"added_tokens_decoder": {}}, "new")])
def test_a_template_gets_the_names_that_transformers_gives(newer, end):
    template = (
        "{{ tools is none }} {{ documents is none }} {{ bos_token }} {{ eos_token }} "
        "{{ image_token }} {{ additional_special_tokens[0] }}"
    )
    tokenizer, extra = byte_level(), {"image_token": "image"}
    settings = {"chat_template": template, "eos_token": "new", "extra_special_tokens": extra}
    named = {"bos_token": {"content": "b"}, "eos_token": "old", "additional_special_tokens": ["x"]}
    codec = codec_of(tokenizer, tokenizer_config=settings | newer, special_tokens_map=named)
    ids = codec.encode_chat([{"role": "user", "content": ""}])
    assert tokenizer.decode(ids) == f"True True b {end} image x"
