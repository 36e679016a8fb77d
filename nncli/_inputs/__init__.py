"""Turns the files and texts that a user names into samples, and those into a model's inputs."""

from .contents import Say
from .inputs import Inputs
from .request import InputRequest, Notes
from .samples import Sample, SampleOrigin

__all__ = ["InputRequest", "Inputs", "Notes", "Sample", "SampleOrigin", "Say"]
