"""The property tests' cases, with a module for each family of layers.

Each case builds a small graph over odd shapes from a seeded `Maker`, and the tests compare a
backend's results on it with the reference's. Importing a module adds its cases to `CASES`.
"""

from . import (
    attention,
    convolutions,
    elementwise,
    images,
    matrices,
    movement,
    reductions,
    sequences,
    tabular,
)

__all__ = [
    "attention",
    "convolutions",
    "elementwise",
    "images",
    "matrices",
    "movement",
    "reductions",
    "sequences",
    "tabular",
]
