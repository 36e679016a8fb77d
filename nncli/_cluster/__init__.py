"""Run a pipeline's samples on the workers of a Dask cluster.

Only decoding and running move there. The outcomes come back in order, and go through the same
reports, gates and sinks as a local run's. To other machines the model and the inputs travel as
bytes, so those need no shared disk.
"""

from importlib.util import find_spec

from ..runtime.network import InputError

if not find_spec("distributed"):
    raise InputError("--workers and --scheduler need Dask: pip install 'nncli[dask]'")

from .connection import Cluster
from .remote import RemotePipeline

__all__ = ["Cluster", "RemotePipeline"]
