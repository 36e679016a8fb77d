"""Labels, normalization and sample rate, from a model's metadata and the ZIP appended to it."""

import numpy as np

from ...runtime.network import Model, check_limit
from ..stored import Reader
from .flatbuffer import DamageError, Table
from .schema import File

_TEXT_FIELDS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
_NORMALIZATION = 1
_AUDIO = 4
_LABEL_FILES = (2, 3)  # they name the positions on an axis, or the values


def add_metadata(model: Model, file: File, describes_ports: bool) -> None:
    """`describes_ports` holds for the first subgraph. A model runs without damaged metadata."""
    if file.description:
        model.metadata["converter"] = file.description
    try:
        data = file.metadata("TFLITE_METADATA")
        if data is None or bytes(data[4:8]) != b"M001":
            return
        root = Table(data)
        texts = {key: root.text(field) for key, field in _TEXT_FIELDS.items()}
        model.metadata.update({key: text for key, text in texts.items() if text})
        for subgraph in root.tables(3)[:1] if describes_ports else ():
            _add_normalization(model, subgraph.tables(2))
            _add_sample_rate(model, subgraph.tables(2))
            _add_labels(model, subgraph.tables(3), file)
    except DamageError as error:
        model.metadata["damaged metadata"] = str(error)


def _add_normalization(model: Model, inputs: list[Table]) -> None:
    for name, tensor in zip(model.input_names, inputs, strict=False):
        for unit in tensor.tables(4):
            options = unit.table(1)
            if options and unit.integer(0, "B") == _NORMALIZATION:
                mean, std = (options.array(field, np.float32).copy() for field in (0, 1))
                if mean.size and std.size:
                    model.normalization[name] = mean, std


def _add_sample_rate(model: Model, inputs: list[Table]) -> None:
    for tensor in inputs:
        content = tensor.table(3)
        audio = content.table(1) if content and content.integer(0, "B") == _AUDIO else None
        if audio and (rate := audio.integer(0, "I")):
            model.metadata["sample_rate"] = str(rate)


def _add_labels(model: Model, outputs: list[Table], source: File) -> None:
    unpacked = 0
    for name, tensor in zip(model.output_names, outputs, strict=False):
        # Further files are translations.
        files = [file.text(0) for file in tensor.tables(6) if file.integer(2, "b") in _LABEL_FILES]
        if files:
            data = _packed(source, files[0], unpacked)
            unpacked += len(data)
            # As bytes, since text also splits at a form feed or a line separator within a name.
            model.labels[name] = [line.decode("utf-8-sig", "replace") for line in data.splitlines()]


def _packed(source: File, member: str, unpacked: int) -> bytes:
    """`unpacked` bytes of labels have been read before."""
    import zipfile  # slow to import, and few models need it
    import zlib

    try:
        with zipfile.ZipFile(Reader(source.files.model)) as archive:
            entry = archive.getinfo(member)
            check_limit("label_bytes", unpacked + entry.file_size, f"the label file '{member}'")
            # The other methods unpack all at once, whatever size the entry claims.
            if entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                with archive.open(entry) as file:
                    return file.read(entry.file_size)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, KeyError, ValueError):
        pass  # how zipfile rejects an archive
    raise DamageError(f"the packed file '{member}' cannot be read")
