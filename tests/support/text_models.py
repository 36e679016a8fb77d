"""A tokenizer of a few words, and tiny models that take its ids."""

import json

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from support.commands import write_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "book"]
TABLE = np.random.default_rng(0).standard_normal((len(WORDS), 3)).astype(np.float32)


def write_json(folder, name, contents):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(json.dumps(contents))


def write_tokenizer(folder, name="tokenizer.json"):
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    ends = [("[CLS]", 2), ("[SEP]", 3)]
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", ends
    )
    tokenizer.enable_padding(length=12)  # as published ones have it
    tokenizer.save(str(folder / name))


def write_encoder(folder, sizes="n, t"):
    """Each token's vector is its row of TABLE."""
    write_tokenizer(folder)
    values = ", ".join(map(str, TABLE.ravel()))
    return write_model(
        folder,
        f"""(int64[{sizes}] attention_mask, int64[{sizes}] input_ids) => (float[{sizes}, 3] states)
        <float[8, 3] table = {{{values}}}> {{ states = Gather(table, input_ids) }}""",
    )


def write_sentiment(folder):
    """The scores count "bad" and "good". It has no mask, and padding would count as bad."""
    write_tokenizer(folder)
    write_json(folder, "config.json", {"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}})
    return write_model(
        folder,
        """(int64[n, t] input_ids) => (float[n, 2] y)
        <float[8, 2] table = {9,0, 0,0, 0,0, 0,0, 0,1, 1,0, 0,0, 0,0}, int64[1] axis = {1}>
        { rows = Gather(table, input_ids) y = ReduceSum <keepdims = 0> (rows, axis) }""",
    )
