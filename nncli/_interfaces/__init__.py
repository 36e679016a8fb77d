"""Holds what `nncli.onnxruntime`, `nncli.litert` and `nncli exec` share."""
