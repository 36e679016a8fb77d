"""Tells a file's format by its first bytes, since users rename files."""

from .stored import Stored

HEAD_BYTES = 512
# Only a search of a folder or an archive goes by these.
MODEL_SUFFIXES = ".onnx", ".tflite", ".ort", ".lite"
BUNDLE_SUFFIXES = ".task", ".litertlm"
CONTAINER_SUFFIXES = *BUNDLE_SUFFIXES, ".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz"

TFLITE_MAGIC, ORT_MAGIC = b"TFL3", b"ORTM"
# Each has the name of the module of Python that reads it.
COMPRESSIONS = {"gzip": b"\x1f\x8b\x08", "bz2": b"BZh", "lzma": b"\xfd7zXZ\0"}


def head_of(stored: Stored) -> bytes:
    return stored.copy(0, min(stored.size, HEAD_BYTES)).tobytes()


def is_flatbuffer_model(head: bytes) -> bool:
    return head.startswith((TFLITE_MAGIC, ORT_MAGIC), 4)


def container_kind(head: bytes) -> str | None:
    """Return "litertlm", "tar", "zip" or a compression, or None for a file that is no container."""
    if is_flatbuffer_model(head):
        return None
    for compression, magic in COMPRESSIONS.items():
        if head.startswith(magic):
            return compression
    if head.startswith(b"LITERTLM"):
        return "litertlm"
    # MediaPipe aligns a bundle's first model by zeros before the archive.
    if head.lstrip(b"\0").startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    return "tar" if head.startswith((b"ustar\x0000", b"ustar  \0"), 257) else None
