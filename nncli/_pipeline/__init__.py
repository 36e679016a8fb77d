"""Take samples to answers, in the one loop that Python's callers and the commands share."""

from .preparation import Preparation
from .streaming import Computed, Outcome, PlainEngine, outcomes_of

__all__ = ["Computed", "Outcome", "PlainEngine", "Preparation", "outcomes_of"]
