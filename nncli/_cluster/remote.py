"""Send a pipeline's samples to a cluster, and yield the outcomes that a local run would give."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from .._inputs import Sample
from .._inputs.contents import Encoded, InputData
from .._pipeline import Engine, Outcome, Preparation
from ..runtime.network import Error, InputError
from ..runtime.network.limits import limits_in_force
from .connection import Cluster
from .ordered_map import OrderedMap
from .worker import PipelineWorker, PoolResult, Recipe


class RemotePipeline:
    """A remote pipeline is a model that each worker loads once, by calling `load_engine`."""

    def __init__(
        self,
        cluster: Cluster,
        preparation: Preparation,
        load_engine: Callable[[], Engine],
        keeps_pictures: bool = False,
    ) -> None:
        self._preparation, self._is_local, card = preparation, cluster.is_local, preparation.card
        files, limits = preparation.side_files(), limits_in_force()
        recipe = Recipe(version("nncli"), load_engine, files, card.flags, limits, keeps_pictures)
        self._map = OrderedMap(cluster.client, partial(PipelineWorker, recipe), _lost)
        cluster.callback(self._map.close)

    def outcomes_of(self, pools: Iterable[Iterable[Sample]]) -> Iterator[Outcome]:
        preparation = self._preparation
        sent = ([_portable(sample, self._is_local) for sample in pool] for pool in pools)
        for outcomes, notes, withheld in self._map(sent):
            for message in notes:
                preparation.say(message)
            preparation.say.withheld += withheld
            for outcome in outcomes:
                if outcome.answer is not None:
                    outcome.task = preparation.task(outcome.sample.kind)
                    preparation.say.is_first = False
                yield outcome


def _portable(sample: Sample, is_local: bool) -> Sample:
    """Return a sample with the bytes of its files, unless the worker can read them itself."""

    def portable(source: InputData) -> InputData:
        if not isinstance(file := source.content, Encoded) or file.is_whole:
            return source
        if is_local:  # The start of an image or a sound has only served to tell its kind.
            return source._replace(content=file._replace(head=b"")) if source.is_media else source
        return source._replace(content=file._replace(head=file.read(), is_whole=True))

    try:
        return replace(sample, sources={name: portable(x) for name, x in sample.sources.items()})
    except (Error, MemoryError) as error:
        return replace(sample, sources={}, port=None, error=error)


def _lost(pool: list[Sample]) -> PoolResult:
    error = InputError("several workers died while they ran it, perhaps for lack of memory")
    return PoolResult([Outcome(replace(sample, error=error)) for sample in pool], [], 0)
