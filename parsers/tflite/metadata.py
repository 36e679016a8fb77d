"""Reads what a model's metadata, and the ZIP appended to it, say about its inputs and outputs.

The numbers of the fields are those of TensorFlow Lite's metadata_schema.fbs.
"""

from collections.abc import Collection

import numpy as np

from ...runtime.network import Model, check_limit
from ...runtime.network.model import BoxForm, Calibration, PortMetadata
from ..flatbuffer import DamageError, FlatTable
from ..stored import BufferedBytes, InMemory, StoredReader
from .schema import File

_TEXT_FIELDS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
# These are the fields of a subgraph's metadata, and of a tensor's.
_INPUTS, _OUTPUTS, _INPUT_STEPS = 2, 3, 5
_NAME, _CONTENT, _STEPS, _FILES = 0, 3, 4, 6
# These are the kinds of content, of processing step, and of associated file.
_BOXES, _AUDIO = 3, 4
_NORMALIZATION, _CALIBRATION, _THRESHOLD, _BERT_TOKENIZER = 1, 2, 3, 4
_LABEL_FILES, _CALIBRATION_FILES, _VOCABULARY_FILES = (2, 3), (4,), (5,)
_TRANSFORMATIONS = {0: "identity", 1: "log", 2: "inverse logistic"}
_BOX_KINDS = {1: "corners", 2: "corner and size", 3: "centre and size"}


def add_metadata(model: Model, file: File, describes_ports: bool) -> None:
    """Add the file's metadata to the model, or a note that it is damaged, which is no error.

    `describes_ports` holds for the first subgraph, whose inputs and outputs the metadata describes.
    """
    if file.description:
        model.metadata["converter"] = file.description
    try:
        data = file.metadata("TFLITE_METADATA")
        if data is None or bytes(data[4:8]) != b"M001":
            return
        root = FlatTable(BufferedBytes(InMemory(bytes(data))))
        texts = {key: root.text(field) for key, field in _TEXT_FIELDS.items()}
        model.metadata.update({key: text for key, text in texts.items() if text})
        for subgraph in root.tables(3)[:1] if describes_ports else ():
            _add_ports(model, subgraph, _Archive(file, model))
    except DamageError as error:
        model.metadata["damaged metadata"] = str(error)


def _add_ports(model: Model, subgraph: FlatTable, archive: "_Archive") -> None:
    for name, tensor in zip(model.input_names, subgraph.tables(_INPUTS), strict=False):
        model.input_metadata[name] = _port(tensor, archive)
        if (audio := _union(tensor.table(_CONTENT), _AUDIO)) and (rate := audio.integer(0, "I")):
            model.metadata["sample_rate"] = str(rate)
    for name, tensor in zip(model.output_names, subgraph.tables(_OUTPUTS), strict=False):
        model.output_metadata[name] = _port(tensor, archive)
    if tokenizer := _step(subgraph.tables(_INPUT_STEPS), _BERT_TOKENIZER):
        model.vocabulary = archive.lines(tokenizer.tables(0), _VOCABULARY_FILES) or []


def _port(tensor: FlatTable, archive: "_Archive") -> PortMetadata:
    steps, files = tensor.tables(_STEPS), tensor.tables(_FILES)
    port = PortMetadata(tensor.text(_NAME), labels=archive.lines(files, _LABEL_FILES) or [])
    if options := _step(steps, _NORMALIZATION):
        mean, std = (options.array(field, np.float32).copy() for field in (0, 1))
        port.normalization = (mean, std) if mean.size and std.size else None
    if options := _step(steps, _CALIBRATION):
        transformation = _TRANSFORMATIONS.get(options.integer(0, "b"), "unknown")
        lines = archive.lines(files, _CALIBRATION_FILES)
        port.calibration = Calibration(transformation, _float(options, 1), lines)
    if options := _step(steps, _THRESHOLD):
        port.min_score = _float(options, 0)
    boxes = _union(tensor.table(_CONTENT), _BOXES)
    if boxes and (kind := _BOX_KINDS.get(boxes.integer(1, "b"))):
        port.boxes = BoxForm(kind, boxes.integers(0) or (0, 1, 2, 3), boxes.integer(2, "b") == 1)
    return port


def _float(table: FlatTable, field: int) -> float:
    """Return a float field, which a flatbuffer leaves out if it is zero."""
    return float(table.scalar(field, np.float32)) if field in table.fields else 0.0


def _union(holder: FlatTable | None, kind: int) -> FlatTable | None:
    """Return the value of a table that starts with a union, if it is of this kind."""
    return holder.table(1) if holder and holder.integer(0, "B") == kind else None


def _step(steps: list[FlatTable], kind: int) -> FlatTable | None:
    return next(filter(None, (_union(step, kind) for step in steps)), None)


class _Archive:
    """The archive has the packed files. One that cannot be read is noted in the metadata."""

    def __init__(self, source: File, model: Model) -> None:
        self._source, self._model, self._unpacked = source, model, 0

    def lines(self, files: list[FlatTable], kinds: Collection[int]) -> list[str] | None:
        """Read the first file of these kinds. Further ones are translations."""
        name = next((file.text(0) for file in files if file.integer(2, "b") in kinds), None)
        if name is None:
            return None
        if (data := self._read(name)) is None:
            self._model.metadata["damaged metadata"] = f"the packed file '{name}' cannot be read"
            return None
        self._unpacked += len(data)
        # It is split as bytes, since text also splits at a form feed or a line separator.
        return [line.decode("utf-8-sig", "replace") for line in data.splitlines()]

    def _read(self, member: str) -> bytes | None:
        import zipfile  # It is slow to import, and few models need it.
        import zlib

        rejections = zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError
        try:
            with zipfile.ZipFile(StoredReader(self._source.files.model)) as archive:
                entry = archive.getinfo(member)
                size = self._unpacked + entry.file_size
                check_limit("label_bytes", size, f"the packed file '{member}'")
                # The other methods unpack all at once, whatever size the entry claims.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    return None
                with archive.open(entry) as file:
                    return file.read(entry.file_size)
        except (*rejections, KeyError):
            return None
