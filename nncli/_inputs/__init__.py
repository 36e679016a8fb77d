"""Convert the files and texts that a user names into samples, and those into a model's inputs.

`reader.py` makes the stream of samples, and `feeding.py` makes one run's arrays. The decoders of
images, sounds and arrays import their libraries only when such a file is met.
"""

from .contents import Say
from .inputs import Inputs
from .request import InputRequest, Notes
from .samples import Sample, SampleOrigin

__all__ = ["InputRequest", "Inputs", "Notes", "Sample", "SampleOrigin", "Say"]
