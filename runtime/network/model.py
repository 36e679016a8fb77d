"""A network with the names and hints of its file."""

from dataclasses import dataclass, field

from .graph import Network
from .quantization import Array
from .types import TensorInfo


@dataclass(eq=False)
class Model:
    """A network, and what its file says about using it."""

    network: Network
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
    # (mean, std) by input name; (x - mean) / std applies before quantizing.
    normalization: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    # Class names by output name.
    labels: dict[str, list[str]] = field(default_factory=dict)
    # The outputs that the API gives as a dict for each row, with the key of each column.
    map_keys: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    # TFLite: the file's index of each input, then of each output.
    indices: tuple[int, ...] | None = None
    signatures: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def feedable(self) -> dict[str, TensorInfo]:
        """The inputs, then the overridable constants."""
        infos = (tensor.info for tensor in self.network.inputs)
        return dict(zip(self.input_names, infos, strict=True)) | self.overridable
