"""Run pools of samples on a worker, and strip their outcomes of what no report needs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any, NamedTuple

from .._card import Flags, ModelCard
from .._inputs import Inputs, Sample
from .._inputs.contents import Text
from .._inputs.reader import UNDECODED
from .._inputs.sounds import Sound
from .._model_folder import ModelFolder
from .._pipeline import Engine, Outcome, Preparation, outcomes_of, outcomes_of_pools
from ..runtime.network import InputError
from ..runtime.network.limits import Limits, enforcing


@dataclass(frozen=True)
class Recipe:
    """A recipe is all that a worker needs to load the client's pipeline."""

    version: str
    load_engine: Callable[[], Engine]
    side_files: Mapping[str, bytes]
    flags: Flags
    limits: Limits
    # This tells whether outcomes keep their pictures, to be drawn on.
    keeps_pictures: bool


class PoolResult(NamedTuple):
    outcomes: list[Outcome]
    # These are what the worker had to say, and the number of warnings that it left out.
    notes: list[str]
    withheld: int


class PipelineWorker:
    def __init__(self, recipe: Recipe) -> None:
        if (own := version("nncli")) != recipe.version:
            raise InputError(f"a worker has nncli {own}; install {recipe.version} there, as here")
        self._recipe, self._engine = recipe, recipe.load_engine()
        folder = ModelFolder(None, recipe.side_files)
        self._card = ModelCard(self._engine.model, folder, recipe.flags)

    def __call__(self, pools: list[list[Sample]]) -> list[PoolResult]:
        notes: list[str] = []
        preparation, results = Preparation(self._card, notes.append), []
        with enforcing(self._recipe.limits):
            for pool in pools:
                outcomes = list(map(self._stripped, self._outcomes(pool, preparation)))
                results.append(PoolResult(outcomes, notes.copy(), preparation.say.withheld))
                notes[:], preparation.say.withheld = [], 0
        return results

    def _outcomes(self, pool: list[Sample], preparation: Preparation) -> Iterable[Outcome]:
        first = pool[0]
        if first.kind != UNDECODED or first.error:
            return outcomes_of_pools([pool], preparation, self._engine)
        samples = preparation.reader.of_sources(lambda: first.sources, first.place.file)
        return outcomes_of(samples, preparation, self._engine)

    def _stripped(self, outcome: Outcome) -> Outcome:
        sample, inputs = outcome.sample, outcome.inputs
        kept = {sample.port: sample.sources[sample.port]} if sample.port else {}
        sources = {name: x._replace(content=_without_data(x.content)) for name, x in kept.items()}
        view = inputs.view if self._recipe.keeps_pictures else None
        described = _DescribedInputs(facts=inputs.facts, view=view, description=inputs.describe())
        return replace(
            outcome, sample=replace(sample, sources=sources), task=None, inputs=described
        )


@dataclass
class _DescribedInputs(Inputs):
    """These inputs have left their arrays on the worker."""

    description: list[dict[str, Any]] = field(default_factory=list)

    def describe(self) -> list[dict[str, Any]]:
        return self.description


def _without_data(content: object) -> Text | Sound | None:
    if isinstance(content, Sound):
        return content._replace(window=content.window._replace(samples=content.window.samples[:0]))
    return content if isinstance(content, Text) else None
