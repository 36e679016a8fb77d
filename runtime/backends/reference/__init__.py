"""The reference backend computes every layer in plain, vectorized NumPy.

It is the oracle that tests hold the other backends to, the evaluator for constant folding, and the
backend of the few layers that no other runs. So it favours clarity over speed. Each module here has
the workloads for the module of layers with the same name.
"""

from . import integer  # noqa: F401 - It specializes layers of several families.
from .backend import ReferenceBackend, evaluate

__all__ = ["ReferenceBackend", "evaluate"]
