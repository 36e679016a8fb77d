"""From samples to answers: the one loop that Python's callers and every command share."""

from .preparation import Preparation
from .streaming import Computed, Outcome, PlainEngine, outcomes_of

__all__ = ["Computed", "Outcome", "PlainEngine", "Preparation", "outcomes_of"]
