"""The cpu backend's code for each layer: a workload packs its weights, and adds its steps to plans.

Importing a module here registers the workloads that it holds. They are imported as a model needs
them, which keeps start-up short.
"""

from .base import Workload, workload_for

__all__ = ["Workload", "workload_for"]
