"""Turns texts into token ids, with their mask, segments and positions."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .._model_folder import ModelFolder
from ..runtime.network import INT64, STRING, Array, InputError, Model
from .arrays import check_size, to_array, to_type
from .contents import Flat
from .names import TextPorts, text_ports
from .request import InputRequest, Say
from .sizes import Sizes
from .tokenizer import NEEDS_TOKENIZER, load_tokenizer

_MOST_IN_BATCH = 32
_PAD_TOKENS = "[PAD]", "<pad>"
# A tokenizer without a limit states a vast one.
_LONGEST_LIMIT = 10**8


@dataclass
class Texts:
    port: str
    texts: list[str]
    # The tokens of each that the model gets.
    lengths: list[int]
    # The feeds of each run. A fixed batch size is filled up with copies of the last text.
    batches: list[dict[str, Array]]
    batch_size: int
    folder: ModelFolder | None = None


def encode_texts(
    texts: list[str], model: Model, request: InputRequest, sizes: Sizes, say: Say
) -> Texts:
    ports = text_ports(model)
    if ports is None:
        return _as_strings(texts, model, sizes)
    tokenizer, longest, pad = _tokenizer(request.folder, request.tokenizer)
    shape = sizes.known(ports.ids) or (None, None)
    count, width = (1, *shape)[-2:]
    if (longest := width or longest) is None:
        tokenizer.no_truncation()
    elif longest <= tokenizer.num_special_tokens_to_add(False):
        raise InputError(f"the input '{ports.ids}' has room for {longest} tokens, and so no text")
    else:
        tokenizer.enable_truncation(longest)
    try:
        encodings = [tokenizer.encode(text) for text in texts]
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"the tokenizer cannot read the text: {error}") from None
    lengths = list(map(len, encodings))
    if 0 in lengths:
        raise InputError(f"text {lengths.index(0) + 1} has no tokens")
    # Without a mask, padding would change the results.
    size = count or (min(len(texts), _MOST_IN_BATCH) if "mask" in ports.others.values() else 1)
    batches = [
        _feeds(encodings[at : at + size], count, width, pad, ports, model, len(shape))
        for at in range(0, len(texts), size)
    ]
    filled = "".join(f", '{name}'" for name in ports.others)
    what = "the text" if len(texts) == 1 else f"{len(texts)} texts"
    say(f"Tokenized {what} into {sum(lengths)} tokens, for '{ports.ids}'{filled}.")
    if cut := [at + 1 for at, encoding in enumerate(encodings) if encoding.overflowing]:
        others = f", as are {len(cut) - 1} more" if cut[1:] else ""
        say(f"Warning: text {cut[0]} is cut to the {longest} tokens that the model takes{others}.")
    return Texts(ports.ids, texts, lengths, batches, size, request.folder)


def _as_strings(texts: list[str], model: Model, sizes: Sizes) -> Texts:
    names = [name for name in model.input_names if model.feedable[name].dtype == STRING]
    if len(names) != 1:
        raise InputError(
            "--text needs one input of token ids or of strings, and the model takes "
            + (", ".join(f"'{name}' {info}" for name, info in model.feedable.items()) or "none")
        )
    name, strings = names[0], Flat(np.array(texts, STRING))
    array, _ = to_array(Path("--text"), strings, model.feedable[name], sizes.known(name))
    return Texts(name, texts, [], [{name: array}], len(texts))


@lru_cache(8)  # a folder's files, or a data set's rows, all use one
def _tokenizer(folder: ModelFolder | None, named: Path | None) -> tuple[Any, int | None, int]:
    """With the most tokens that the model takes, and the id that pads."""
    path = named or (folder.file("tokenizer.json") if folder else None)
    if path is None:
        raise InputError(f"text needs a tokenizer; {NEEDS_TOKENIZER}")
    tokenizer = load_tokenizer(path / "tokenizer.json" if path.is_dir() else path)
    stated = _stated_length(folder) if folder else None
    longest = stated or (tokenizer.truncation or {}).get("max_length")
    pads = [(tokenizer.padding or {}).get("pad_id"), *map(tokenizer.token_to_id, _PAD_TOKENS)]
    tokenizer.no_padding()
    return tokenizer, longest, next((pad for pad in pads if pad is not None), 0)


def _stated_length(folder: ModelFolder) -> int | None:
    places = {
        "sentence_bert_config.json": "max_seq_length",
        "tokenizer_config.json": "model_max_length",
        "config.json": "max_position_embeddings",
    }
    lengths = (folder.settings(name).get(key) for name, key in places.items())
    return min((n for n in lengths if isinstance(n, int) and 0 < n < _LONGEST_LIMIT), default=None)


def _feeds(
    encodings: list[Any],
    count: int | None,
    width: int | None,
    pad: int,
    ports: TextPorts,
    model: Model,
    rank: int,
) -> dict[str, Array]:
    shape = count or len(encodings), width or max(map(len, encodings))
    check_size(f"the input '{ports.ids}'", shape, INT64)
    ids, mask, segments = (np.full(shape, fill, INT64) for fill in (pad, 0, 0))
    for row in range(shape[0]):
        encoding = encodings[min(row, len(encodings) - 1)]
        used = row, slice(len(encoding))
        ids[used], mask[used], segments[used] = encoding.ids, 1, encoding.type_ids
    roles = {"mask": mask, "segments": segments, "positions": np.indices(shape)[1]}
    arrays = {name: roles[role] for name, role in ports.others.items()} | {ports.ids: ids}
    # A true in a padding mask hides its position.
    arrays |= {name: 1 - mask for name, x in arrays.items() if x is mask and "pad" in name.lower()}
    return {
        name: to_type(Path("--text"), array.reshape(shape[-rank:]), model.feedable[name])[0]
        for name, array in arrays.items()
    }
