"""Reads TFLite and ONNX files into a graph of layers.

A file's contents decide its format, and its name does not. Each format has a package with a small
function for each operator. The modules here hold what the two share: a model's files and their
containers, the limits on expansion, and deferred conversion.
"""

from collections import Counter
from copy import copy
from pathlib import Path

from ..runtime.network import Builder, Model, ModelError
from ..runtime.network.errors import UnreadableError
from .files import ModelFiles
from .magic import TFLITE_MAGIC, head_of
from .request import Request

__all__ = [
    "HOW_TO_EXPORT",
    "Request",
    "operator_counts",
    "parse",
    "signature_names",
    "weight_files",
]

HOW_TO_EXPORT = "export it to ONNX: optimum-cli export onnx --model NAME_OR_FOLDER OUTPUT_FOLDER"

# These formats are mistaken for models. Each row has the offset of a magic number, the magic
# number, and what to tell the user.
_OTHER_FORMATS = (
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (0, b"GGUF", f"a GGUF file, which holds no graph; find the original, and {HOW_TO_EXPORT}"),
    (4, b"\0\0\0\0{", f"a safetensors file, which holds only weights; {HOW_TO_EXPORT}"),
)


def is_tflite(files: ModelFiles) -> bool:
    """Return whether the model is TFLite, and refuse a file of a format that nncli cannot read."""
    head = head_of(files.model)
    if not head:
        raise UnreadableError(f"'{files.path}' is empty")
    for start, magic, what in _OTHER_FORMATS:
        if head.startswith(magic, start):
            raise UnreadableError(
                f"'{files.path}' is neither a TFLite nor an ONNX model. It is {what}"
            )
    return head.startswith(TFLITE_MAGIC, 4)


def parse(request: Request, net: Builder) -> Model:
    """Add the model's layers to `net`, and return the model.

    Only the parser of the file's own format is imported, for a quick start.
    """
    request = copy(request)
    request.files = request.files.for_parsing(may_map=not net.will_run)
    try:
        if is_tflite(request.files):
            from .tflite import parse_tflite

            return parse_tflite(request, net)
        from .onnx import parse_onnx

        return parse_onnx(request, net)
    except RecursionError:  # This happens only when the limit on nesting has been raised.
        raise ModelError(f"'{request.path}' is nested more deeply than Python allows") from None


def operator_counts(files: ModelFiles) -> Counter[str]:
    """Count all the operators of a file by name, including those that become no layer."""
    if is_tflite(files):
        from .tflite.model import tflite_operator_counts

        return tflite_operator_counts(files)
    from .onnx.inventory import onnx_operator_counts

    return onnx_operator_counts(files)


def signature_names(path: Path) -> list[str]:
    """Return the names of a model's signatures, which only TFLite files have."""
    files = ModelFiles(path)
    if not is_tflite(files):
        return []
    from .tflite.model import tflite_signature_names

    return tflite_signature_names(files)


def weight_files(path: Path) -> list[str]:
    """Return the names of the other files that hold a model's weights."""
    files = ModelFiles(path)
    if is_tflite(files):
        from .tflite.model import tflite_weight_files

        return tflite_weight_files(files)
    from .onnx.file import onnx_weight_files

    return onnx_weight_files(files)
