"""Describe what each of a model's inputs and outputs means, and what says so: the model card.

Only this package reads the files beside a model, or tests the name of a tensor.
"""

from .card import ModelCard, Output, card_with_files
from .facts import ASSUMED, GRAPH, Fact, Flags
from .ports import Role

__all__ = ["ASSUMED", "GRAPH", "Fact", "Flags", "ModelCard", "Output", "Role", "card_with_files"]
