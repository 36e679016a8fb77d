"""Run a stream of samples through a model, and yield their outcomes in the same order.

Texts are read ahead into a bounded pool and batched by length. Other samples run one by one, and a
sound's state is carried from window to window. A sample's error becomes its outcome, so the stream
goes on.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .._card import ModelCard
from .._inputs import Inputs, Sample
from .._inputs.sounds import Sound
from .._inputs.tokens import batch_shape
from .._results import Result, results_of, stacked
from .._tasks import Answer, Run, Task
from .._writing.text import Document
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.execution.state import Stream
from ..runtime.network import Error, Model, Value
from . import batches
from .preparation import Preparation

if TYPE_CHECKING:
    from .._generation.encoder_decoder import EncoderDecoder

# Texts are read ahead and sorted in pools. The first is small, so that answers start at once.
_FIRST_POOL, _LARGEST_POOL = 32, 1024
_POOL_BYTES = 32 * 2**20
_POOL_TOKENS = 2**16


class Computed(NamedTuple):
    """This is what one run gives: the outputs and, if it is watched, inner tensors and checks."""

    values: Mapping[str, Value]
    dumped: Mapping[str, Result] = {}
    checks: Sequence[Document] = ()


class Engine(Protocol):
    model: Model
    # This tells whether several texts may share a run.
    takes_batches: bool
    # If `model` is an encoder, this has it together with its decoder.
    encoder_decoder: EncoderDecoder | None

    def run(self, feeds: Mapping[str, Any], stream: Stream) -> Computed: ...


class PlainEngine:
    def __init__(
        self, network: LoadedNetwork, encoder_decoder: EncoderDecoder | None = None
    ) -> None:
        self.encoder_decoder = encoder_decoder
        self._network, self.model, self.takes_batches = network, network.model, True

    def run(self, feeds: Mapping[str, Any], stream: Stream) -> Computed:
        return Computed(self._network.run(feeds, None, stream))


@dataclass
class Outcome:
    """An outcome is all that comes of one sample. If that has failed, it holds the error."""

    sample: Sample
    task: Task | None = None
    answer: Answer | None = None
    # These are the inputs of its first run.
    inputs: Inputs = field(default_factory=Inputs)
    outputs: dict[str, Result] = field(default_factory=dict)
    dumped: dict[str, list[Result]] = field(default_factory=dict)
    checks: list[Document] = field(default_factory=list)
    seconds: float = 0.0
    tokens: int = 0
    # A partial outcome has only a part of an answer that is being generated.
    is_partial: bool = False


def outcomes_of(
    samples: Iterable[Sample], preparation: Preparation, engine: Engine, with_parts: bool = False
) -> Iterator[Outcome]:
    """Yield each sample's outcome, and `with_parts`, the partial ones that lead up to it."""
    loop = _Loop(preparation, engine, with_parts)
    for are_pooled, group in groupby(samples, partial(_is_pooled, preparation.card)):
        for outcome in loop.texts(group) if are_pooled else loop.one_by_one(group):
            if outcome.answer is not None:
                preparation.say.is_first = False
            yield outcome


def pools_of(samples: Iterable[Sample], card: ModelCard) -> Iterator[list[Sample]]:
    """Group texts as `outcomes_of` does, and give any other sample a pool of its own.

    A text's batch can change its last digits. So a run that is spread or resumed keeps these pools.
    """
    silent = Preparation(card)  # Running a text says again what preparing it does.
    for are_pooled, group in groupby(samples, partial(_is_pooled, card)):
        if are_pooled:
            yield from ([job.outcome.sample for job in x] for x in _pools(group, silent))
        else:
            yield from ([sample] for sample in group)


def outcomes_of_pools(
    pools: Iterable[Sequence[Sample]], preparation: Preparation, engine: Engine
) -> Iterator[Outcome]:
    loop = _Loop(preparation, engine)
    for pool in pools:
        if _is_pooled(preparation.card, pool[0]):
            outcomes = loop.drain([_job(text, preparation) for text in pool])
        else:
            outcomes = loop.one_by_one(pool)
        for outcome in outcomes:
            preparation.say.is_first &= outcome.answer is None
            yield outcome


def of_next_item(outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
    """Yield the outcomes of one file or item, and leave the rest in the iterator."""
    for outcome in outcomes:
        yield outcome
        if outcome.sample.is_last:
            return


def _is_pooled(card: ModelCard, sample: Sample) -> bool:
    return sample.kind == "text" and not card.flags.has_decoder


class _Job(NamedTuple):
    """A job is a text that waits in a pool. Each of its pieces gets a run, or it gets an error."""

    outcome: Outcome
    pieces: list[Sample]
    runs: dict[int, Run]


def _job(sample: Sample, preparation: Preparation) -> _Job:
    try:
        pieces = list(preparation.pieces(sample))
    except (Error, MemoryError) as error:
        return _Job(Outcome(replace(sample, error=error)), [], {})
    tokens = len({index for one in pieces for index in one.content.indices})
    return _Job(Outcome(sample, tokens=tokens), pieces, {})


def _pools(texts: Iterable[Sample], preparation: Preparation) -> Iterator[list[_Job]]:
    """Tokenize texts pool by pool, so that memory does not grow with their number."""
    pool: list[_Job] = []
    card, room, tokens = preparation.card, _FIRST_POOL, 0
    most_tokens = min(_POOL_TOKENS, _POOL_BYTES // max(batches.bytes_per_token(card), 1))
    for sample in texts:
        pool.append(job := _job(sample, preparation))
        tokens += batch_shape(card)[1] or job.outcome.tokens
        has_others = _has_others(sample)
        if len(pool) >= room or (sample.is_last if has_others else tokens >= most_tokens):
            yield pool
            pool, room, tokens = [], room if has_others else min(4 * room, _LARGEST_POOL), 0
    if pool:
        yield pool


def _has_others(text: Sample) -> bool:
    """Return whether another input's rows may belong to the texts, which then keep their order."""
    return len(text.sources) > 1


class _Loop:
    """A loop has the state of one stream of samples, which no other thread shares."""

    def __init__(self, preparation: Preparation, engine: Engine, with_parts: bool = False) -> None:
        self._with_parts = with_parts
        self._preparation, self._card, self._engine = preparation, preparation.card, engine
        self._stream = Stream()
        # These are the feeds that one window of a sound leaves for the next.
        self._carried: dict[str, Value] = {}

    def one_by_one(self, samples: Iterable[Sample]) -> Iterator[Outcome]:
        for sample in samples:
            outcome = Outcome(sample)
            if not (sample.kind == "sound" and sample.index):
                self._stream.reset()
                self._carried = {}
            try:
                pieces = self._preparation.pieces(sample)
                if self._preparation.task(sample.kind).generates:
                    yield from self._generate(outcome, next(pieces))
                else:
                    self._finish(outcome, (self._run_piece(piece, outcome) for piece in pieces))
            except (Error, MemoryError) as error:
                outcome = Outcome(replace(sample, error=error))
            yield outcome

    def _generate(self, outcome: Outcome, piece: Sample) -> Iterator[Outcome]:
        """Fill in the outcome of a sample whose answer a decoder writes, and yield any parts."""

        def feed(one: Sample) -> dict[str, Any]:
            outcome.inputs = self._preparation.inputs([one])
            return outcome.inputs.feeds

        assert self._engine.encoder_decoder
        outcome.task = task = self._preparation.task(piece.kind)
        parts, start = list[Answer](), perf_counter()
        for part in task.generate(piece, self._engine.encoder_decoder, feed, self._preparation.say):
            parts.append(part)
            if self._with_parts:
                outcome.seconds += perf_counter() - start
                yield Outcome(outcome.sample, task, part, is_partial=True)
                start = perf_counter()
        outcome.seconds += perf_counter() - start
        outcome.answer = task.whole(parts)
        outcome.answer.place = outcome.sample.place
        outcome.tokens = len(piece.content.indices) if piece.kind == "text" else 0

    def _run_piece(self, piece: Sample, outcome: Outcome) -> Run:
        inputs = self._preparation.inputs([piece])
        inputs.feeds |= self._carried
        values = self._compute(inputs, [outcome])
        if isinstance(sound := piece.content, Sound) and sound.windowing:
            self._carried = {name: values[output] for output, name in sound.carried.items()}
            values = {n: x for n, x in values.items() if n not in sound.windowing.hidden}
        return Run(piece, inputs, self._results(values))

    def _compute(self, inputs: Inputs, outcomes: Sequence[Outcome]) -> Mapping[str, Value]:
        start = perf_counter()
        with inputs.explaining_guesses():
            values, dumped, checks = self._engine.run(inputs.feeds, self._stream)
        share = (perf_counter() - start) / len(outcomes)
        for outcome in outcomes:
            outcome.seconds += share
        outcomes[0].checks += checks
        for name, result in dumped.items():
            outcomes[0].dumped.setdefault(name, []).append(result)
        return values

    def _results(self, values: Mapping[str, Value]) -> dict[str, Result]:
        ports = self._card.outputs
        return results_of((name, value, ports[name].info) for name, value in values.items())

    def _finish(self, outcome: Outcome, made: Iterable[Run]) -> None:
        outcome.task = task = self._preparation.task(outcome.sample.kind)
        runs = task.join(made)
        outcome.answer = answer = task.interpret(runs)
        answer.place, outcome.inputs = outcome.sample.place, runs[0].inputs
        outcome.outputs = {
            name: stacked(name, [run.outputs[name] for run in runs if name in run.outputs])
            for name in runs[0].outputs
        } | task.results(answer)

    def texts(self, samples: Iterable[Sample]) -> Iterator[Outcome]:
        for pool in _pools(samples, self._preparation):
            yield from self.drain(pool)

    def drain(self, pool: list[_Job]) -> Iterator[Outcome]:
        in_order = _has_others(pool[-1].outcome.sample)
        card, waiting = self._card, [(job, at) for job in pool for at in range(len(job.pieces))]
        if not waiting:
            groups: Iterable[Sequence[int]] = ()
        elif in_order:
            size = batches.batch_limit(card)
            groups = [range(len(waiting))[at : at + size] for at in range(0, len(waiting), size)]
        elif self._engine.takes_batches and batches.keeps_texts_apart(card):
            lengths = [len(job.pieces[at].content.indices) for job, at in waiting]
            groups = batches.batches_of(card, lengths)
        else:
            groups = ([at] for at in range(len(waiting)))
        for group in groups:
            self._run_batch([waiting[at] for at in group], in_order)
        pool.reverse()
        while pool:
            outcome, pieces, runs = pool.pop()
            try:
                if not outcome.sample.error:
                    self._finish(outcome, (runs[at] for at in range(len(pieces))))
            except (Error, MemoryError) as error:
                outcome = Outcome(replace(outcome.sample, error=error))
            yield outcome

    def _run_batch(self, batch: Sequence[tuple[_Job, int]], stays_together: bool) -> None:
        """Run a batch. If that fails, or an output lacks a row for each text, run each alone."""
        pieces = [job.pieces[at] for job, at in batch]
        can_split = len(batch) > 1 and not stays_together
        self._stream.reset()
        try:
            inputs = self._preparation.inputs(pieces)
            outputs = self._results(self._compute(inputs, [job.outcome for job, _ in batch]))
        except (Error, MemoryError) as error:
            rows = []
            for job, _ in () if can_split else batch:
                job.outcome.sample = replace(job.outcome.sample, error=error)
        else:
            shape = inputs.feeds[str(self._card.ids)].shape
            rows = batches.rows_of(self._card, outputs, shape, inputs.spans[: len(batch)])
        if can_split and (not rows or len(rows[-1]) < len(rows[0])):
            for one in batch:
                self._run_batch([one], False)
            return
        for (job, at), piece, row, span in zip(
            batch, pieces, rows, inputs.spans if rows else (), strict=False
        ):
            job.runs[at] = Run(piece, inputs, row, span)
