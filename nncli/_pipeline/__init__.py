"""Take samples to answers, in the one loop that Python's callers and the commands share."""

from .preparation import Preparation
from .streaming import (
    Computed,
    Engine,
    Outcome,
    PlainEngine,
    of_next_item,
    outcomes_of,
    outcomes_of_pools,
    pools_of,
)

__all__ = [
    "Computed",
    "Engine",
    "Outcome",
    "PlainEngine",
    "Preparation",
    "of_next_item",
    "outcomes_of",
    "outcomes_of_pools",
    "pools_of",
]
