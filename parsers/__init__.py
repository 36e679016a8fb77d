"""Reads TFLite and ONNX files into a layer network."""

from ..runtime.network import Builder, Model, ModelError
from .request import Request

__all__ = ["Request", "parse"]

_TFLITE_MAGIC = b"TFL3"


def parse(request: Request, net: Builder) -> Model:
    """The contents decide the format. Only that parser is imported, for a quick start."""
    stored = request.files.model
    head = stored.view(0, min(stored.size, 8)).tobytes()
    if not head:
        raise ModelError(f"'{request.path}' is empty")
    request.files.decoded = 0
    try:
        if head[4:] == _TFLITE_MAGIC:
            from .tflite import parse_tflite

            return parse_tflite(request, net)
        from .onnx import parse_onnx

        return parse_onnx(request, net)
    except RecursionError:  # only when the limit on nesting has been raised
        raise ModelError(f"'{request.path}' is nested more deeply than Python allows") from None
