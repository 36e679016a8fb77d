"""Turns the files, texts and sizes that a user names into a model's inputs."""

from .gathered import Inputs
from .gathering import gather_inputs, input_ports
from .request import InputRequest, Say

__all__ = ["InputRequest", "Inputs", "Say", "gather_inputs", "input_ports"]
