"""A workload for each layer. Importing a module here registers those that it holds."""

from .base import Workload, workload_for

__all__ = ["Workload", "workload_for"]
