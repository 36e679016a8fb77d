"""Give one vector for a sample, pooled from a model's outputs as sentence-transformers does it.

An export often stops at the vector of each token, so the card's pooling and later modules are
applied here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._card import ModelCard, Output, Role
from .._card.ports import describes
from .._card.scores import unit_length
from .._inputs import Sample, Say
from .._inputs.contents import Text
from .._inputs.names import unused_name
from .._inputs.tokens import batch_shape, encode, tokenize
from .._results import Result
from .._writing.text import Document
from ..runtime.network import Array, InputError, TensorInfo
from .task import Answer, Run, Task

# A narrower output of a text is more likely a few scores.
_FEWEST_FEATURES = 16
_LEAST_COSINE = 0.98


@dataclass(eq=False)
class Embedding(Answer):
    """An embedding is a float32 `vector`. NumPy takes the answer itself for that array."""

    vector: Array
    # This has the name of the model's output, the pooling, and whether it is normalized.
    _method: Document = field(default_factory=dict, repr=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.vector, dtype, copy=copy)

    def similarity(self, other: "Embedding") -> float:
        """Return the cosine of the two vectors, which is 1 for the most alike."""
        return float(unit_length(self.vector) @ unit_length(other.vector))

    def to_json(self) -> list[float]:
        return list(self.vector.tolist())

    def __str__(self) -> str:
        first = ", ".join(f"{value:.4f}" for value in self.vector[:4])
        return f"an embedding of {self.vector.size} values: {first}, ..."

    def report_keys(self) -> Document:
        return {"embedding": self._method}

    def beside(self, tested: Self) -> Document:
        return super().beside(tested) | {"cosine": self.similarity(tested)}

    def change_in(self, tested: Self) -> str | None:
        cosine = 1 if np.array_equal(self.vector, tested.vector) else self.similarity(tested)
        return None if cosine >= _LEAST_COSINE else f"the embeddings' cosine is only {cosine:.3f}"


class Embedder(Task):
    name = "embedding"
    order = 70
    takes = "text", "image", "sound"
    needs = "an output with a vector for the sample, or with --pooling one for each token"

    def __init__(self, card: ModelCard, output: Output, graph_pools: bool) -> None:
        self._modules = modules = card.sentence_modules(output.name, graph_pools)
        super().__init__(card, *modules.facts)
        self._output, self._is_changed = output.name, bool(modules.pooling or modules.steps)
        self.main_output = (
            unused_name("embedding", card.outputs) if self._is_changed else output.name
        )
        self._method = {
            "output": output.name,
            "pooling": modules.pooling,
            "normalized": modules.is_normalized,
        }

    @classmethod
    def find(cls, card: ModelCard, kind: str, is_asked: bool) -> Self | None:
        reals = [one for one in card.outputs.values() if one.is_real and not one.info.sequence]
        # A model that takes ids without a batch axis gives its outputs without one too.
        batch = int(kind != "text" or len(card.known(str(card.ids)) or (1, 1)) > 1)
        vectors = [one for one in reals if len(one.shape) == batch + 1]
        vectors.sort(key=lambda one: not describes(one.name, kind))
        width = batch_shape(card)[1] if kind == "text" else None
        by_token = [
            one for one in reals if one.role is Role.TOKEN_VECTORS and len(one.shape) != batch + 1
        ]
        by_token += [
            one
            for one in reals
            if len(one.shape) == batch + 2 and (kind != "text" or one.shape[-2] in (None, width))
        ]
        if card.flags.pooling:
            return cls(card, by_token[0], False) if by_token else None
        roles = (Role.EMBEDDING,) if kind == "text" else (Role.EMBEDDING, Role.POOLED)
        if named := [one for one in vectors if one.role in roles]:
            return cls(card, named[0], True)
        has_scores = card.head or card.outputs_with(Role.LOGITS, Role.SCORES, Role.CLASSES)
        if not is_asked and (kind != "text" or has_scores or card.decoder):
            return None
        if by_token:
            return cls(card, by_token[0], False)
        wide = [one for one in vectors if is_asked or (one.shape[-1] or 0) >= _FEWEST_FEATURES]
        return cls(card, wide[0], True) if wide else None

    def prepare(self, sample: Sample, say: Say) -> Iterable[Sample]:
        if sample.kind != "text":
            return [sample]
        modules, (text, pair) = self._modules, sample.content
        spelled = Text(self._spelled(modules.prompt + text), pair and self._spelled(pair))
        spec, width = self.card.text, batch_shape(self.card)[1]
        limit = min(filter(None, (modules.limit or spec.usual, spec.positions)), default=None)
        if limit is None or (width and width < limit.tokens):
            return [sample.holding(self._whole(spelled, width))]
        # The model was trained, and its rivals are run, on texts that are cut here.
        tokens = tokenize(self.card, spelled, limit.tokens)
        if len(tokens.indices) > limit.tokens:
            cut = f"text {sample.index + 1} is cut to {limit.tokens} tokens"
            say(f"Warning: {cut}, as {limit.source} says.")
            tokens = tokens.cut_to(limit.tokens, spec.cuts_left)
        return [sample.holding(tokens)]

    def _spelled(self, text: str) -> str:
        return text.strip().lower() if self._modules.lowercases else text.strip()

    @cached_property
    def _unpooled(self) -> int:
        """Return the number of tokens, at a text's start, that the pooling leaves out."""
        if self._modules.pools_prompt or not self._modules.prompt:
            return 0
        prompt = encode(self.card.text.tokenizer, self._spelled(self._modules.prompt))
        return int(len(prompt) - prompt.special_tokens_mask[-1])

    def interpret(self, runs: Sequence[Run]) -> Embedding:
        (run,), modules = runs, self._modules
        real = np.asarray(run.outputs[self._output].real, np.float32)
        if real.ndim != 2 + bool(modules.pooling):
            raise InputError(f"'{self._output}' is {list(real.shape)}, and no embedding")
        vector = real[0]
        if modules.pooling:
            tokens = vector[run.span][self._unpooled :]
            if not len(tokens):
                raise InputError("the text has no tokens")
            vector = modules.pool(tokens)
        for step in modules.steps:
            vector = step(vector)
        return Embedding(vector.astype(np.float32), self._method)

    def results(self, answer: Answer) -> dict[str, Result]:
        assert isinstance(answer, Embedding)
        vectors = answer.vector[None]
        result = Result(vectors, TensorInfo(vectors.dtype, vectors.shape))
        return {str(self.main_output): result} if self._is_changed else {}
