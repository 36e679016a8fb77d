"""Steps all of a model's searches together, which is known as continuous batching.

A step reads a token of each sequence and a piece of any new prompts, so the weights are read once
for all. Searches join and leave between steps. A new one starts from the longest prefix that a live
or a recent sequence has read.

The scheduler has no thread. A caller that lacks its next token runs a step for everybody, unless
another is doing so. Nothing runs while nobody waits, and Ctrl-C reaches the thread that works.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from threading import Event

from ..host.locks import Lock
from ..network.errors import Error, InputError, out_of_memory
from ..network.layers.attention import BLOCK_TOKENS
from .decoder import CHUNK, Decoder, DecoderState, Piece
from .search import Ending, Hypothesis, Search

# More sequences than these wait, since they would add memory and little speed.
_MOST_SEQUENCES = 32
# A search may get this far ahead of its caller, so that a late thread stays in the batch.
_MOST_TOKENS_AHEAD = 8
# The states of the latest answers are kept for their prefixes: one, and more within these limits.
_KEPT_STATES, _KEPT_BYTES = 8, 2**28
# A lone token is computed as a decode step, which rounds differently from prefill. With no piece of
# a prompt so short, its logits are the same however it is cut, and whatever prefix is reused.
_SHORTEST_PIECE = 2


@dataclass(eq=False)
class _SearchJob:
    search: Search
    most_ahead: float = _MOST_TOKENS_AHEAD
    has_joined: bool = False
    is_closed: bool = False
    error: Exception | None = None
    # This is set after each step, when there may be a token, or nobody who runs the next step.
    news: Event = field(default_factory=Event)

    @property
    def is_over(self) -> bool:
        return bool(self.search.ending or self.is_closed or self.error)

    @contextmanager
    def keeping_errors(self) -> Iterator[None]:
        """Keep any error for the job's own caller, since another's thread may be the one here."""
        try:
            yield
        except Exception as error:
            self.error = out_of_memory(error) if isinstance(error, MemoryError) else error

    def advance(self) -> None:
        """Have the search choose its tokens, and end the job if Ctrl-C comes in the midst of that.

        A read can be repeated, but a second choice could lose a token or apply a penalty twice.
        """
        try:
            with self.keeping_errors():
                self.search.advance()
        except (KeyboardInterrupt, SystemExit):
            self.error = InputError("the generation was interrupted; start it again")
            raise


class Scheduler:
    def __init__(self, decoder_for: Callable[[int], Decoder]) -> None:
        """Take a function that gives the decoder for a text of some length."""
        self._decoder_for, self._stepping = decoder_for, Lock()
        # Any thread may append to this. Only the one that runs a step removes from it.
        self._jobs: list[_SearchJob] = []
        self._recent: list[DecoderState] = []

    def join(self, job: _SearchJob) -> None:
        if not job.has_joined:
            job.has_joined = True
            self._jobs.append(job)

    def wait_for(self, job: _SearchJob) -> None:
        """Return once the job has a token or is over."""
        self.join(job)
        while True:
            job.news.clear()
            if job.search.found or job.is_over:
                return
            if not self._stepping.mutex.acquire(blocking=False):
                job.news.wait()
                continue
            retired: list[_SearchJob] = []
            try:
                self._retire(retired)
                self._step()
                self._retire(retired)
            finally:
                self._stepping.mutex.release()
                for other in self._jobs + retired:
                    other.news.set()

    def _due(self) -> Iterator[_SearchJob]:
        """Yield the jobs that take part in the next step, the oldest first."""
        sequences = 0
        for job in self._jobs.copy():
            wants_more = not job.is_over and len(job.search.found) < job.most_ahead
            if wants_more and sequences < _MOST_SEQUENCES:
                yield job
                sequences += job.search.width

    def _step(self) -> None:
        pieces: dict[_SearchJob, list[Piece]] = {}
        prefilled = 0
        for job in self._due():
            if prefilled >= CHUNK and job.search.hypotheses[0].state is None:
                continue
            with job.keeping_errors():
                if all(self._place(x, job.search, pieces) for x in job.search.hypotheses):
                    # Prompts wait once the step has a chunk of them, so that answers keep coming.
                    wanted = _next_pieces(job.search)
                    size = sum(len(ids) for _, ids in wanted if len(ids) > 1)
                    pieces[job] = wanted if not size or prefilled < CHUNK else []
                    prefilled += size
        self._read(pieces)
        for job in pieces:
            if not job.is_over and not _next_pieces(job.search):
                job.advance()

    def _place(self, hypothesis: Hypothesis, search: Search, reading: Iterable[_SearchJob]) -> bool:
        """Give the hypothesis a state, unless it had better wait for a prefix that is being read.

        Return whether it has one. It needs a new one if its text has outgrown its decoder.
        """
        decoder = self._decoder_for(len(hypothesis.tokens))
        if hypothesis.state and hypothesis.state.decoder is decoder:
            return True
        prefix = hypothesis.tokens[:-_SHORTEST_PIECE]
        encoded = search.given.results if search.given else None

        def is_kin(state: DecoderState | None) -> bool:
            return state is not None and state.decoder is decoder and state.encoded is encoded

        live = [x.state for job in self._jobs.copy() for x in job.search.hypotheses if x.state]
        offers = [
            (x.reusable(_shared(x.tokens, prefix)), x) for x in live + self._recent if is_kin(x)
        ]
        count, best = max(offers, key=lambda offer: offer[0], default=(0, None))
        coming = (x for job in reading for x in job.search.hypotheses if is_kin(x.state))
        if decoder.can_rewind and any(
            _shared(x.tokens, prefix) >= count + BLOCK_TOKENS for x in coming
        ):
            return False
        if hypothesis.state is None:
            search.cached_tokens = count
        hypothesis.state = best.fork(count) if best and count else decoder.new_state(search.given)
        return True

    def _read(self, pieces: dict[_SearchJob, list[Piece]]) -> None:
        if len(pieces) > 1:
            with suppress(Error, MemoryError):
                return _read_together(chain.from_iterable(pieces.values()))
            # Each job is tried alone, so that one's fault does not end the others.
            pieces = {job: _next_pieces(job.search) for job in pieces}
        for job, wanted in pieces.items():
            with job.keeping_errors():
                _read_together(wanted)
        return None

    def _retire(self, retired: list[_SearchJob]) -> None:
        """Remove the jobs that are over, and add them to the list."""
        for job in [job for job in self._jobs.copy() if job.is_over]:
            retired.append(job)
            self._jobs.remove(job)
            search = job.search
            if not (search.given or job.error) and (state := search.hypotheses[0].state):
                self._keep(state)
            search.hypotheses, search.given = [], None

    def _keep(self, state: DecoderState) -> None:
        def is_covered(other: DecoderState) -> bool:
            return state.reusable(_shared(state.tokens, other.tokens)) == len(other.tokens)

        state.logits = state.logits[:0].copy()  # They are a view of a whole batch's.
        self._recent = [*(x for x in self._recent if not is_covered(x)), state][-_KEPT_STATES:]
        while self._recent[1:] and sum(x.cache_bytes for x in self._recent) > _KEPT_BYTES:
            del self._recent[0]


def _read_together(pieces: Iterable[Piece]) -> None:
    by_decoder: dict[Decoder, list[Piece]] = defaultdict(list)
    for state, ids in pieces:
        by_decoder[state.decoder].append((state, ids))
    for decoder, batch in by_decoder.items():
        decoder.read(batch)


def _next_pieces(search: Search) -> list[Piece]:
    pieces: list[Piece] = []
    for hypothesis in search.hypotheses:
        if (state := hypothesis.state) and (unread := hypothesis.tokens[len(state.tokens) :]):
            chunk = state.decoder.chunk
            size = chunk if len(unread) <= chunk else min(chunk, len(unread) - _SHORTEST_PIECE)
            pieces.append((state, unread[:size]))
    return pieces


def _shared(a: Sequence[int], b: Sequence[int]) -> int:
    """Return the length of the common prefix."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))


class Generation:
    """A generation is an iterator of one answer's tokens. `Generator.generate` makes one.

    It joins the model's steps when it is first asked for a token. It leaves them when it ends, is
    closed or is dropped.
    """

    def __init__(self, scheduler: Scheduler, search: Search) -> None:
        self._scheduler, self._job = scheduler, _SearchJob(search)

    def __iter__(self) -> "Generation":
        return self

    def __next__(self) -> int:
        job = self._job
        if not job.is_closed:
            self._scheduler.wait_for(job)
        if job.is_closed:
            raise StopIteration
        if job.search.found:
            return job.search.found.popleft()
        error, job.error, job.is_closed = job.error, None, True
        raise error or StopIteration

    def close(self) -> None:
        """End the generation early."""
        self._job.is_closed = True
        self._job.news.set()

    def __del__(self) -> None:
        self._job.is_closed = True

    @property
    def stopped_by(self) -> Ending | None:
        """Return why the answer ended, once all of its tokens have been taken."""
        search = self._job.search
        return None if search.found else search.ending

    @property
    def is_streamed(self) -> bool:
        """Return whether tokens come one by one. A beam search gives them all at its end."""
        return self._job.search.width == 1

    @property
    def cached_tokens(self) -> int:
        """Return how many of the prompt's tokens had been read already, for another sequence."""
        return self._job.search.cached_tokens

    @property
    def log_probability(self) -> float:
        """Return the sum over the answer and its stop token, if the decoding keeps that."""
        return self._job.search.log_probability

    def _run_ahead(self) -> None:
        self._job.most_ahead = float("inf")
        self._scheduler.join(self._job)


def running_together(generations: Iterable[Generation]) -> Iterator[Generation]:
    """Yield the generations in order. While the caller reads one, the next ones run with it."""
    waiting, window = iter(generations), deque[Generation]()
    try:
        while True:
            for generation in islice(waiting, 4 * _MOST_SEQUENCES - len(window)):
                generation._run_ahead()
                window.append(generation)
            if not window:
                return
            yield window[0]
            window.popleft().close()
    finally:
        for generation in window:
            generation.close()
