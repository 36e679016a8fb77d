"""States what the user asks of the new model, and which modes can serve that."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from .._support.micro import report as micro
from .._writing.cells import listed, quoted
from .._writing.text import Document
from ..parsers.files import ModelFiles
from ..runtime.network import InputError, UnsupportedError
from .graph import EditableGraph, Mode, WeightedLayer

MICRO = "tflite-micro"

_USUAL_MODES = Mode.STATIC_8, Mode.DYNAMIC_8, Mode.ROWS_8, Mode.WEIGHTS_8, Mode.FLOAT


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


@dataclass(frozen=True)
class Goal:
    """A goal has the command's options of the same names. The only target is TFLite Micro."""

    target: str | None = None
    bits: int | None = None
    max_error: float | None = None
    max_drop: float | None = None

    @property
    def is_bounded(self) -> bool:
        return self.max_error is not None or self.max_drop is not None

    @property
    def settings(self) -> Document:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def check(self, model_format: str, has_data: bool) -> None:
        if self.target and model_format != "tflite":
            raise InputError(f"--target {self.target} needs a TFLite model, and this one is ONNX")
        if self.target and self.bits == 4:
            raise InputError(f"--target {self.target} has 8-bit weights, and takes no --bits 4")
        for key in () if has_data else sorted(self.settings.keys() - {"bits"}):
            raise InputError(f"{flag_of(key)} needs --data, with samples of real inputs")

    def limit_modes(
        self,
        graph: EditableGraph,
        pinned: Mapping[WeightedLayer, Mode],
        is_decoder: bool,
        can_test_bound: bool,
    ) -> None:
        """Leave each layer the modes that suit the goal, and any that a recipe has pinned.

        Blocks need newer runtimes, so they come only with 4 bits or with a language model.
        """
        allowed = {*_USUAL_MODES, *[Mode.BLOCKS_8] * is_decoder}
        if self.target:
            allowed = {Mode.STATIC_8, *[Mode.STATIC_16] * self.is_bounded}
        elif self.bits == 4 or (self.bits is None and can_test_bound):
            allowed |= {Mode.BLOCKS_4, Mode.BLOCKS_8}
        for layer in graph.layers:
            if self.target and not pinned.get(layer, Mode.STATIC_8).activation_bits:
                name = quoted(layer.name)
                raise InputError(f"--target {self.target} needs {name} to be static8 or static16")
            layer.modes = [x for x in layer.modes if x in allowed or x is pinned.get(layer)]

    def require_forms(self, graph: EditableGraph) -> None:
        """Refuse if a layer has no mode left, or if an operator would break the target's rule."""
        if self.target:
            static = {layer: Mode.STATIC_8 for layer in graph.layers if layer.can_be_static}
            integer = graph.integer_operators(static, everywhere=True)
            floats = [x for x in graph.operators if (x.data or x.outputs) and x not in integer]
            names = [f"{quoted(x.name)} ({x.kind})" for x in floats]
            if names := names or [quoted(x.name) for x in graph.layers if x not in static]:
                raise UnsupportedError(
                    f"--target {self.target} needs integers throughout, and nncli has no integer "
                    f"form of {listed(names)}; without that option, such operators stay floats"
                )
        for layer in (layer for layer in graph.layers if not layer.modes):
            raise InputError(f"{quoted(layer.name)} cannot have its mode, since {layer.limitation}")

    def require_kernels(self, files: ModelFiles) -> None:
        """Refuse a new model that the target cannot run."""
        refusals = micro.describe("", files, None)["target"]["refusals"] if self.target else ()
        if reasons := [f"{one['operator']} ({one['reason']})" for one in refusals]:
            raise UnsupportedError(f"TFLite Micro could not run the model's {listed(reasons)}")
