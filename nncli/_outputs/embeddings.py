"""One vector for each text, pooled from a model's outputs as sentence-transformers does it."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._inputs.request import Say
from .._model_folder import ModelFolder
from ..runtime.network import Array, InputError, ModelError
from .results import Result

# From [tokens, features]. A configuration that names several joins them in this order.
_POOLINGS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(0),
    "mean": lambda tokens: tokens.mean(0),
    "mean_sqrt_len": lambda tokens: tokens.sum(0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens: np.average(tokens, 0, np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1],
}
_SCORES = "logit|score|prob|class|label|predict"
_FEWEST_FEATURES = 16


class Embedding(NamedTuple):
    output: str
    # Empty if the model pools for itself.
    pooling: tuple[str, ...]
    normalized: bool

    def of(self, result: Result, lengths: Sequence[int]) -> Array:
        vectors = np.asarray(result.real, np.float32)
        if self.pooling:
            tokens = (row[:length] for row, length in zip(vectors, lengths, strict=True))
            pooled = [np.concatenate([_POOLINGS[mode](x) for mode in self.pooling]) for x in tokens]
            vectors = np.array(pooled, np.float32)
        return unit_length(vectors) if self.normalized else vectors


def unit_length(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))


def find_embedding(
    outputs: Mapping[str, Result],
    lengths: Sequence[int],
    labels_of: Callable[[str], list[str]],
    folder: ModelFolder | None,
    asked: str | None,
    say: Say,
) -> Embedding | None:
    """None if the outputs are those of a classifier, or of anything else."""
    shapes = {
        name: one.stored.shape
        for name, one in outputs.items()
        if one.real.dtype.kind == "f" and one.stored.shape[:1] == (len(lengths),)
    }
    has_scores = any(
        re.search(_SCORES, name.lower()) or len(labels_of(name)) == shape[-1]
        for name, shape in shapes.items()
    )
    vectors = [name for name, shape in shapes.items() if len(shape) == 2]
    named = [name for name in vectors if "embed" in name.lower()]
    by_token = [n for n, shape in shapes.items() if len(shape) == 3 and shape[1] >= max(lengths)]
    if asked and not by_token:
        raise InputError("--pooling needs an output with a vector for each token; there is none")
    if named and not asked:
        return Embedding(named[0], (), False)
    if has_scores and not asked:
        return None
    if not by_token:
        wide = [name for name in vectors if shapes[name][1] >= _FEWEST_FEATURES]
        return Embedding(wide[0], (), False) if wide else None
    pooling, normalized, skipped = _configuration(folder) if folder else ((), False, [])
    if not (asked or pooling):
        say("No 1_Pooling/config.json says how to pool, so the mean is taken; see --pooling.")
    if skipped:
        say(f"Warning: modules.json also has {', '.join(skipped)}, which this embedding lacks.")
    return Embedding(by_token[0], (asked,) if asked else pooling or ("mean",), normalized)


@lru_cache(8)  # each of a folder's files asks
def _configuration(folder: ModelFolder) -> tuple[tuple[str, ...], bool, list[str]]:
    """The pooling, whether a normalization follows, and the modules that are not applied."""
    modules = {
        str(module.get("type")).rpartition(".")[2]: str(module.get("path"))
        for module in folder.listed("modules.json")
        if isinstance(module, dict)
    }
    if not re.fullmatch(r"[\w-]{1,100}", place := modules.get("Pooling", "1_Pooling")):
        raise ModelError(f"modules.json must name a subfolder for the pooling, and not '{place}'")
    name = f"{place}/config.json"
    settings = folder.settings(name)
    stated: Any = settings.get("pooling_mode") or []
    modes = list(map(str, stated)) if isinstance(stated, list) else [str(stated)]
    if not modes:
        flags = {key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True}
        modes = [mode for mode in _POOLINGS if {mode, f"{mode}_token", f"{mode}_tokens"} & flags]
    modes = [mode.removesuffix("_tokens") for mode in modes]
    for unknown in set(modes) - _POOLINGS.keys():
        raise ModelError(f"{name} asks for the pooling '{unknown}', which nncli does not know")
    skipped = [kind for kind in modules if kind not in ("Transformer", "Pooling", "Normalize")]
    return tuple(modes), "Normalize" in modules, skipped
