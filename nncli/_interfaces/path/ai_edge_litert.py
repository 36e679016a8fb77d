"""Stands in for the package `ai_edge_litert` under `nncli exec`."""

from nncli._interfaces.stand_ins import stand_in_for

__version__ = "2.4.0"

stand_in_for(__name__)
