"""Stands in for the package `tflite_runtime` under `nncli exec`."""

from nncli._interfaces.stand_ins import stand_in_for

__version__ = "2.14.0"

stand_in_for(__name__)
