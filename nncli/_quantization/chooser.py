"""Builds and tries the choices that the search asks about, and settles on one."""

from collections.abc import Callable
from typing import TypeAlias

from . import report, search
from .calibration import Calibrated
from .edits import Editor, Edits
from .estimates import estimate
from .goal import Goal
from .graph import EditableGraph
from .search import Choice
from .trials import Trial, Trials

# It returns the contents of the new model's files, by name.
Write: TypeAlias = Callable[[Edits], dict[str, bytes]]


class Chooser:
    """A chooser has every candidate, with its estimates. Without data, it has no `trials`."""

    def __init__(
        self,
        graph: EditableGraph,
        write: Write,
        found: Calibrated,
        goal: Goal,
        trials: Trials | None,
        is_decoder: bool,
    ) -> None:
        self._graph, self._write, self._goal, self._trials = graph, write, goal, trials
        self.estimates = estimate(graph, found, is_decoder)
        self.choices = search.candidates(self.estimates)
        self._editor = Editor(graph, found, everywhere=bool(goal.target))
        self._tried: dict[Choice, Trial] = {}

    def files(self, choice: Choice) -> dict[str, bytes]:
        modes = dict(zip(self._graph.layers, choice.modes, strict=True))
        return self._write(self._editor.edits(modes))

    def trial(self, choice: Choice) -> Trial:
        assert self._trials
        if choice not in self._tried:
            self._tried[choice] = self._trials.run(self.files(choice))
        return self._tried[choice]

    def choose(self) -> Choice:
        goal = self._goal
        if not goal.is_bounded:
            measure = (lambda choice: self.trial(choice).loss) if self._trials else None
            return search.best_balance(search.smallest(self.choices), measure)

        def passes(choice: Choice) -> bool:
            return all(check["passed"] for check in report.checks(goal, self.trial(choice)))

        float_size = sum(layer.filters.nbytes for layer in self._graph.layers)
        choices = search.worthwhile(self.choices, float_size)
        return search.cheapest_passing(search.smallest(choices) if goal.bits else choices, passes)
