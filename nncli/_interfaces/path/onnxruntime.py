"""Stands in for the package `onnxruntime` under `nncli exec`."""

from nncli._interfaces.stand_ins import stand_in_for

stand_in_for(__name__)
