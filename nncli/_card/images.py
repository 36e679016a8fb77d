"""Work out how an input holds an image: its layout, and the range of its values.

The layout comes from the shape. Where two fit, the format's convention decides: NHWC for TFLite,
and NCHW for ONNX.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

from ..runtime.network import Array, InputError, TensorInfo
from .facts import ASSUMED, GRAPH, METADATA, Fact, Flags
from .image_processors import FILTERS, ImageProcessor
from .ports import holds_reals
from .sizes import Known

CHANNELS = {1: "grey", 3: "RGB", 4: "RGBA"}
# These are the layouts of each rank, with TFLite's usual one first.
_LAYOUTS = {4: ["NHWC", "NCHW"], 3: ["HWC", "CHW"]}


class ImageLayout(NamedTuple):
    # This is the order of the axes, such as "NCHW", or "flat" for a square image in one row.
    name: str
    sizes: dict[str, int | None]

    @property
    def channels(self) -> int:
        return self.sizes.get("C", 1) or 3


class Normalization(NamedTuple):
    """A normalization maps pixels from 0 to 255 to (pixel - mean) / std."""

    mean: list[float]
    std: list[float]
    source: str
    # What the user typed was multiplied by this, which is 255 for fractions of white.
    typed_unit: int | None = None

    def __str__(self) -> str:
        centred = f"(pixel - {_shown(self.mean)})" if any(self.mean) else "pixel"
        return f"{centred} / {_shown(self.std)}"


def _shown(numbers: list[float]) -> str:
    text = ", ".join(f"{number:g}" for number in numbers)
    return f"[{text}]" if len(numbers) > 1 else text


@dataclass(frozen=True)
class ImageInput:
    port: str
    info: TensorInfo
    model_format: str
    processor: ImageProcessor | None
    # Without a normalization, pixels stay integers.
    normalization: Normalization | None
    has_metadata: bool

    def layout(self, shape: Known) -> ImageLayout | None:
        return image_layout(self.info, shape, self.model_format)

    def usual_shape(self, shape: Known) -> tuple[int, ...] | None:
        """Return the shape of a batch of one square image, once the processor has prepared it."""
        processor, layout = self.processor, self.layout(shape)
        size = processor and (processor.crop or (processor.resize and processor.resize.size))
        if not (layout and size):
            return None
        sizes = {"N": 1, "C": layout.channels, "W": size[0], "H": size[1]}
        return tuple(sizes[axis] for axis in layout.name)

    @property
    def values(self) -> Fact:
        if stated := self.normalization:
            return Fact(self.port, "values", str(stated), stated.source)
        shifted = self.info.dtype == "int8"
        source = METADATA if self.has_metadata and self.info.quantization else ASSUMED
        return Fact(self.port, "values", "pixel - 128" if shifted else "raw pixels", source)

    def facts(self, layout: ImageLayout) -> Iterator[Fact]:
        processor = self.processor
        colours = "BGR" if processor and processor.is_bgr else CHANNELS[layout.channels]
        yield Fact(self.port, "image", f"{colours}, {layout.name}", GRAPH)
        if processor is None and layout.sizes["W"]:
            yield Fact(self.port, "resize", "to the input's size, bilinear", ASSUMED)
        if processor and processor.resize:
            resize = f"{processor.resize}, {FILTERS[processor.filter]}"
            yield Fact(self.port, "resize", resize, processor.source)
        if processor and processor.crop:
            yield Fact(
                self.port, "crop", "the middle {}x{}".format(*processor.crop), processor.source
            )
        yield self.values


def normalization_of(
    info: TensorInfo,
    flags: Flags,
    processor: ImageProcessor | None,
    packed: tuple[Array, Array] | None,
) -> Normalization | None:
    if flags.mean or flags.std:
        return _asked(flags)
    if processor and holds_reals(info):
        return Normalization(processor.mean, processor.std, processor.source)
    if packed and holds_reals(info):
        mean, std = (part.ravel().tolist() for part in packed)
        # A uint8 input's quantization undoes a mean and std that all channels share.
        if info.dtype != "uint8" or len(set(mean)) > 1 or len(set(std)) > 1:
            return Normalization(mean, std, METADATA)
    if "float" in info.dtype.name or (info.dtype == "int16" and info.quantization):
        return Normalization([0], [255], ASSUMED)
    return None


def _asked(flags: Flags) -> Normalization:
    mean, std = list(flags.mean or [0]), list(flags.std or [1])
    are_fractions = {abs(one) < 1 for one in std}
    if len(are_fractions) > 1 or (True in are_fractions and max(map(abs, mean)) > 1):
        raise InputError(
            "a --std below 1 means that --mean and --std are fractions of white, but some of "
            "these values are over 1; give all as fractions, or all as pixels from 0 to 255"
        )
    if not flags.std and any(0 < abs(one) < 1 for one in mean):
        raise InputError("--mean may be a fraction of white or a pixel; give --std too")
    white = 255 if True in are_fractions else 1
    mean, std = ([one * white for one in part] for part in (mean, std))
    return Normalization(mean, std, "--mean and --std", white)


def image_layout(info: TensorInfo, shape: Known, model_format: str) -> ImageLayout | None:
    """Return None if no image fits this shape."""
    found = _layout((None,) * 4 if shape is None else shape, model_format == "onnx")
    return found if found and 0 not in found.sizes.values() and info.dtype.kind in "fiuV" else None


def _layout(shape: tuple[int | None, ...], channels_first: bool) -> ImageLayout | None:
    layouts = _LAYOUTS.get(len(shape), [])[:: -1 if channels_first else 1]
    fitting = [layout for layout in layouts if shape[layout.index("C")] in CHANNELS]
    if len(shape) == 3 and shape[0] is None and shape[2] is not None:
        fitting.append("NHW")
    fitting += [layout for layout in layouts if shape[layout.index("C")] is None]
    if len(shape) == 2 and shape[0] not in (1, None):
        fitting.append("HW")
    if fitting:
        return ImageLayout(fitting[0], dict(zip(fitting[0], shape, strict=True)))
    if len(shape) == 2 and shape[1] and (side := isqrt(shape[1])) ** 2 == shape[1] > 1:
        return ImageLayout("flat", {"N": shape[0], "H": side, "W": side})
    return None
