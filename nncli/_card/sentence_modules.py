"""Read what sentence-transformers does around a model: the prompt, the pooling and the rest.

An ONNX export often holds only the transformer. The modules after it are small, so they become
NumPy functions. One that nncli does not know is refused, since the vectors would be wrong without
it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from .._model_folder import ModelFolder, parse_json
from ..runtime.network import Array, InputError, ModelError
from .facts import ASSUMED, Fact, Flags, Settings, read_settings
from .scores import sigmoid, unit_length
from .texts import Limit, stated_limit
from .tokenizer import NEEDS_EXTRA

Step: TypeAlias = Callable[[Array], Array]

# Each takes [tokens, features]. Old settings that name several join them in this order.
POOLINGS: dict[str, Step] = {
    "cls": lambda tokens: tokens[0].copy(),
    "max": lambda tokens: tokens.max(0),
    "mean": lambda tokens: tokens.mean(0),
    "mean_sqrt_len": lambda tokens: tokens.sum(0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens: np.average(tokens, 0, np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens: tokens[-1].copy(),
}
_ACTIVATIONS: dict[str, Step] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": sigmoid,
    "SiLU": lambda x: x * sigmoid(x),
}
_WEIGHT_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}
_VECTOR = "sentence_embedding"


@dataclass
class SentenceModules:
    prompt: str = ""
    lowercases: bool = False
    limit: Limit | None = None
    # This is empty if the graph pools for itself.
    pooling: tuple[str, ...] = ()
    pools_prompt: bool = True
    steps: list[Step] = field(default_factory=list)
    is_normalized: bool = False
    facts: list[Fact] = field(default_factory=list)

    def pool(self, tokens: Array) -> Array:
        return np.concatenate([POOLINGS[mode](tokens) for mode in self.pooling])


def read_sentence_modules(
    folder: ModelFolder, flags: Flags, output: str, graph_pools: bool
) -> SentenceModules:
    """Read the modules. A graph that pools was exported with them, so they are then left out."""
    found = SentenceModules()
    general = read_settings(folder, "config_sentence_transformers.json")
    _add_prompt(found, general, flags.prompt)
    encoder = read_settings(folder, "sentence_bert_config.json")
    found.limit = stated_limit(encoder, "max_seq_length")
    if found.limit:
        found.facts.append(Fact(None, "cut at", f"{found.limit.tokens} tokens", encoder.source))
    if encoder.get("do_lower_case", False):
        found.lowercases = True
        found.facts.append(Fact(None, "text", "in lower case", encoder.source))
    if not graph_pools:
        _add_modules(found, folder, flags, output)
    if width := general.get("truncate_dim", 0):
        found.steps.append(lambda vector: vector[:width])
        found.is_normalized = False
        found.facts.append(Fact(output, "then", f"keep the first {width} values", general.source))
    return found


def _add_prompt(found: SentenceModules, settings: Settings, asked: str | None) -> None:
    prompts = settings.part("prompts")
    if name := asked or settings.get("default_prompt_name", ""):
        if name not in prompts.values:
            known = ", ".join(map(repr, prompts.values)) or "none"
            raise InputError(f"the model has no prompt named '{name}'; it has {known}")
        found.prompt = prompts.get(name, "")
        found.facts.append(Fact(None, "prompt", repr(found.prompt), settings.source))
    elif names := [name for name, text in prompts.values.items() if text]:
        found.facts.append(Fact(None, "--prompt may be", ", ".join(names), settings.source))


def _add_modules(found: SentenceModules, folder: ModelFolder, flags: Flags, output: str) -> None:
    contents = folder.read("modules.json")
    entries = parse_json("modules.json", contents, list) if contents else []
    pooling = "1_Pooling"
    for entry in entries:
        module = Settings("modules.json", entry if isinstance(entry, dict) else {})
        kind, subfolder = module.get("type", "").rpartition(".")[2], module.get("path", "")
        if not re.fullmatch(r"[\w-]{0,100}", subfolder):
            raise ModelError(
                f"modules.json must name a subfolder for a module, and not '{subfolder}'"
            )
        if kind == "Pooling":
            pooling = subfolder
        elif kind in _READERS:
            settings = (
                read_settings(folder, f"{subfolder}/config.json") if subfolder else module.part("")
            )
            for key in ("module_input_name", "module_output_name"):
                if settings.get(key, _VECTOR) != _VECTOR:
                    raise settings.refusal(key)
            found.steps.append(_READERS[kind](settings, partial(_weights, folder, subfolder)))
            found.is_normalized = kind == "Normalize"
            found.facts.append(Fact(output, "then", kind, module.source))
        elif kind not in ("Transformer", "Dropout"):
            raise module.refusal("type", "export the whole model, with its modules in the graph")
    settings = read_settings(folder, f"{pooling}/config.json".lstrip("/"))
    if entries and not settings and not flags.pooling:
        raise ModelError(f"modules.json needs {settings.source}; copy it there, or give --pooling")
    found.pooling = (flags.pooling,) if flags.pooling else _pooling(settings)
    found.pools_prompt = settings.get("include_prompt", True)
    source = "--pooling" if flags.pooling else settings.source if settings else ASSUMED
    found.facts.insert(0, Fact(output, "pooling", " and ".join(found.pooling), source))


def _pooling(settings: Settings) -> tuple[str, ...]:
    stated = settings.values.get("pooling_mode") or []
    modes = list(map(str, stated)) if isinstance(stated, list) else [str(stated)]
    if not modes:
        chosen = {
            key.removeprefix("pooling_mode_") for key, x in settings.values.items() if x is True
        }
        modes = [mode for mode in POOLINGS if {mode, f"{mode}_token", f"{mode}_tokens"} & chosen]
    modes = [mode.removesuffix("_tokens") for mode in modes]
    if not POOLINGS.keys() >= set(modes):
        raise settings.refusal("pooling_mode")
    return tuple(modes) or ("mean",)


def _weights(folder: ModelFolder, subfolder: str, *names: str) -> list[Array]:
    file = f"{subfolder}/model.safetensors"
    if not (subfolder and (contents := folder.read(file))):
        raise ModelError(
            f"modules.json needs the weights {file}. Saving the model again with "
            "sentence-transformers converts a pytorch_model.bin to that"
        )
    try:
        from safetensors import SafetensorError, deserialize
    except ImportError:
        raise ModelError(NEEDS_EXTRA) from None
    from ml_dtypes import bfloat16

    try:
        tensors = dict(deserialize(contents))
    except SafetensorError as error:
        raise ModelError(f"cannot read {file}: {error}") from None
    types, arrays = {**_WEIGHT_TYPES, "BF16": bfloat16}, []
    for name in names:
        if name not in tensors or tensors[name]["dtype"] not in types:
            raise ModelError(f"{file} has no floats named '{name}'")
        stored = np.frombuffer(tensors[name]["data"], types[tensors[name]["dtype"]])
        arrays.append(stored.astype(np.float32).reshape(tensors[name]["shape"]))
    return arrays


def _dense(settings: Settings, weights: Callable[..., list[Array]]) -> Step:
    name = settings.get("activation_function", "torch.nn.Tanh")
    activation = _ACTIVATIONS.get(name.rpartition(".")[2]) if name.startswith("torch.") else None
    if activation is None:
        raise settings.refusal("activation_function")
    (matrix,) = weights("linear.weight")
    bias = weights("linear.bias")[0] if settings.get("bias", True) else np.zeros(matrix.shape[:1])
    skip = None
    if matrix.ndim == 2 and settings.get("use_residual", False):
        is_square = matrix.shape[0] == matrix.shape[1]
        skip = np.eye(len(matrix), dtype="f") if is_square else weights("residual.weight")[0]

    def apply(vector: Array) -> Array:
        shapes = {matrix.shape, (bias.size, vector.size), (matrix if skip is None else skip).shape}
        if len(shapes) > 1 or bias.ndim != 1:
            raise _misfit(settings, vector)
        result = activation(matrix @ vector + bias)
        return result if skip is None else result + skip @ vector

    return apply


def _layer_norm(settings: Settings, weights: Callable[..., list[Array]]) -> Step:
    scale, shift = weights("norm.weight", "norm.bias")

    def apply(vector: Array) -> Array:
        if not scale.shape == shift.shape == vector.shape:
            raise _misfit(settings, vector)
        return np.asarray((vector - vector.mean()) / np.sqrt(vector.var() + 1e-5) * scale + shift)

    return apply


def _misfit(settings: Settings, vector: Array) -> ModelError:
    return ModelError(f"the weights beside {settings.source} do not take {vector.size} values")


_READERS: dict[str, Callable[[Settings, Callable[..., list[Array]]], Step]] = {
    "Dense": _dense,
    "LayerNorm": _layer_norm,
    "Normalize": lambda settings, weights: unit_length,
}
