"""A model: a graph, together with the names and hints that its file gives its ports.

They are kept apart from the graph because no pass or backend needs them.
"""

from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from .graph import Graph
from .quantization import Array
from .types import TensorInfo


class Calibration(NamedTuple):
    """A calibration is a sigmoid for each class, which makes raw scores comparable."""

    # What is done to a score first: "identity", "log" or "inverse logistic".
    transformation: str
    default: float
    # Each class has a line of scale, slope, offset and perhaps the least score, or an empty one.
    # This is None if the file that holds them is missing.
    lines: list[str] | None


class BoxForm(NamedTuple):
    """A box form says how four numbers describe a box."""

    # It is "corners", "corner and size", or "centre and size". Each has x before y.
    kind: str
    # Where each of those four lies in a row.
    order: tuple[int, ...]
    in_pixels: bool


@dataclass
class PortMetadata:
    """This is what a TFLite file's metadata says about one input or output."""

    title: str = ""
    # The mean and std. (x - mean) / std applies before quantizing.
    normalization: tuple[Array, Array] | None = None
    labels: list[str] = field(default_factory=list)
    calibration: Calibration | None = None
    min_score: float | None = None
    boxes: BoxForm | None = None


@dataclass(eq=False)
class Model:
    """A model is a graph, and what its file says about using it."""

    graph: Graph
    format: str
    input_names: list[str]
    output_names: list[str]
    # Other names for inputs, such as a TFLite signature's, mapped to `input_names`.
    input_aliases: dict[str, str] = field(default_factory=dict)
    # Inputs that may be left out: an ONNX optional is then empty (None).
    defaults: dict[str, Array | None] = field(default_factory=dict)
    # Constants that a caller may feed. A parser makes an input, after the others, of each that
    # its builder has a shape for.
    overridable: dict[str, TensorInfo] = field(default_factory=dict)
    # The sizes that the file suggests for an input's free dimensions.
    example_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    input_metadata: dict[str, PortMetadata] = field(default_factory=dict)
    output_metadata: dict[str, PortMetadata] = field(default_factory=dict)
    # The WordPiece vocabulary of a BERT tokenizer that is packed in the file.
    vocabulary: list[str] = field(default_factory=list)
    # The outputs that the API gives as a dict for each row, with the key of each column.
    map_keys: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    # TFLite: the file's index of each input, then of each output.
    indices: tuple[int, ...] | None = None
    signatures: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)

    def copy(self) -> Self:
        """Return a model with a copy of the graph, and with lists and dicts of its own."""
        copied = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Graph | list | dict | set):
                setattr(copied, name, value.copy())
        return copied

    @property
    def feedable(self) -> dict[str, TensorInfo]:
        """Return the type of each input, and then of each overridable constant, by name."""
        infos = (tensor.info for tensor in self.graph.inputs)
        return dict(zip(self.input_names, infos, strict=True)) | self.overridable
