"""Builds tiny encoder-decoders that follow a script: a Whisper, and a reader of images.

The encoder sorts its input into a class, and the decoder looks up the logits by that class and the
last token. Whisper's class is the pitch at which a window begins, so a transcript shows where each
window was placed.
"""

from itertools import pairwise

import numpy as np
import onnx
import soundfile
from onnx import numpy_helper
from tokenizers import Tokenizer, decoders, models

from support.text_models import write_json

RATE = 16000
# The model hears French, markup and mumbling at these pitches.
FRENCH, MARKUP, MUMBLING = 300, 1800, 6000

_WORDS = ["?", "▁bonjour", "▁le", "▁monde", "▁coupé", "▁hello", "▁a<b", "▁-->", "▁um", "▁banned"]
_SPECIAL = [
    "endoftext",
    "startoftranscript",
    "en",
    "fr",
    "translate",
    "transcribe",
    "nospeech",
    "notimestamps",
]
_TOKENS = [*_WORDS, *(f"<|{name}|>" for name in _SPECIAL), *(f"{n / 50:.2f}" for n in range(101))]
_END, _START = "<|endoftext|>", "<|startoftranscript|>"
# In each line, each token is the likeliest after the one before. Earlier lines outrank later ones.
_WHISPER_SCRIPTS = [
    [
        "0.00 ▁banned",
        "0.60 0.60",
        "1.20 1.20",
        f"{_START} <|fr|> <|transcribe|> 0.00 ▁bonjour 0.60 ▁le ▁monde 1.20 ▁coupé {_END}",
        f"<|translate|> 0.10 ▁hello 0.90 {_END}",
    ],
    [f"{_START} <|en|> <|transcribe|> 0.00 ▁a<b ▁--> 1.00 {_END}"],
    [f"{_START} <|nospeech|>"],
]


def _save(folder, name, graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {name} {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in weights.items())
    onnx.save(model, folder / f"{name}.onnx")


def _save_decoder(folder, scripts):
    size, classes = len(_TOKENS), len(scripts)
    table = np.zeros((size, classes, size), np.float32)
    table[..., _TOKENS.index("▁um")] = 3.5
    for kind, lines in enumerate(scripts):
        for rank, line in enumerate(lines):
            for last, following in pairwise(map(_TOKENS.index, line.split())):
                table[last, kind, following] = 40 - 4 * rank
    graph = f"""(int64[batch, tokens] input_ids, float[batch, 1, {classes}] encoder_hidden_states)
        => (float[batch, tokens, {size}] logits) {{
        rows = Gather(table, input_ids)
        logits = Einsum<equation = "btcv,bpc->btv">(rows, encoder_hidden_states)
    }}"""
    _save(folder, "decoder_model", graph, table=table)
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(_TOKENS)}, "?"))
    tokenizer.decoder = decoders.Replace("▁", " ")
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))


def _save_settings(folder, **files):
    ends = {"decoder_start_token_id": _TOKENS.index(_START), "eos_token_id": _TOKENS.index(_END)}
    for name, settings in (files | {"config": files["config"] | ends}).items():
        write_json(folder, f"{name}.json", settings)


def save_whisper(folder, bands=80, **generation):
    """Save a Whisper with windows of two seconds. `generation` changes generation_config.json."""
    folder.mkdir(exist_ok=True)
    graph = f"""(float[batch, {bands}, 200] input_features)
        => (float[batch, 1, 3] last_hidden_state) {{
        opening = Slice(input_features, zero, five, two)
        peaks = ReduceMax(opening, two)
        loudest = Hardmax<axis = 1>(peaks)
        last_hidden_state = Einsum<equation = "bmp,mc->bpc">(loudest, classes)
    }}"""
    classes = np.eye(3, dtype=np.float32)[np.arange(bands) * 3 // bands]
    sizes = {"zero": np.int64([0]), "two": np.int64([2]), "five": np.int64([5])}
    _save(folder, "encoder_model", graph, classes=classes, **sizes)
    _save_decoder(folder, _WHISPER_SCRIPTS)
    usual = {
        "lang_to_id": {name: _TOKENS.index(name) for name in ("<|en|>", "<|fr|>")},
        "task_to_id": {name: _TOKENS.index(f"<|{name}|>") for name in ("transcribe", "translate")},
        "forced_decoder_ids": [[1, None], [2, _TOKENS.index("<|transcribe|>")]],
        "no_timestamps_token_id": _TOKENS.index("<|notimestamps|>"),
        "suppress_tokens": [_TOKENS.index("▁banned")],
    }
    extractor = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 2}
    _save_settings(
        folder,
        config={"model_type": "whisper", "max_target_positions": 16},
        generation_config=usual | generation,
        preprocessor_config=extractor | {"feature_size": bands},
    )
    return folder


def speech(*parts, rate=RATE):
    """Return beeps that come as fast as syllables. Each part is a pitch and its seconds."""
    times = [(pitch, np.arange(round(seconds * rate)) / rate) for pitch, seconds in parts]
    beeps = [0.3 * np.sin(2 * np.pi * pitch * t) * (t % 0.4 < 0.2) for pitch, t in times]
    return np.concatenate(beeps).astype(np.float32)


def save_recording(path, *parts):
    """Save `speech`. By default the transcript is "bonjour le monde a<b -->", in three segments."""
    soundfile.write(path, speech(*parts or [(FRENCH, 1.2), (MARKUP, 1.5)]), RATE)
    return path


def save_image_reader(folder):
    """Save a model that reads " hello" in a red picture, and " le monde" in a green one."""
    folder.mkdir(exist_ok=True)
    graph = """(float[batch, 3, 8, 8] pixel_values) => (float[batch, 1, 3] last_hidden_state) {
        means = ReduceMean<keepdims = 0>(pixel_values, sides)
        strongest = Hardmax(means)
        last_hidden_state = Unsqueeze(strongest, one)
    }"""
    _save(folder, "encoder_model", graph, sides=np.int64([2, 3]), one=np.int64([1]))
    _save_decoder(folder, [[f"{_START} ▁hello {_END}"], [f"{_START} ▁le ▁monde {_END}"], []])
    processor = {"feature_extractor_type": "ViTFeatureExtractor", "size": 8}
    _save_settings(folder, config={"is_encoder_decoder": True}, preprocessor_config=processor)
    return folder
