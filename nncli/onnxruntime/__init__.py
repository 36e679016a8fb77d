"""Offers ONNX Runtime's interface for inference, on nncli: `import nncli.onnxruntime as ort`.

As in ONNX Runtime, the names are gathered in `capi`, where programs look for them too.
"""

from . import capi
from ._environment import __version__ as __version__
from .capi.onnxruntime_pybind11_state import *  # noqa: F403

package_name, version, cuda_version = "onnxruntime", __version__, ""

__all__ = [name for name in vars(capi.onnxruntime_pybind11_state) if not name.startswith("_")]
