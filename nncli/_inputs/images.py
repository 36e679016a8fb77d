"""Fits a picture to an input: its size, channels, layout and range of values."""

from collections.abc import Sequence
from math import isqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..runtime.network import FLOAT32, Array, InputError, Model, TensorInfo
from .arrays import check_size, quantize
from .pictures import decode_image
from .sizes import Sizes

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MODE_NAMES = {"L": "grey", "RGB": "RGB", "RGBA": "RGBA"}
# The layouts of each rank, with TFLite's usual one first.
_LAYOUTS = {4: ["NHWC", "NCHW"], 3: ["HWC", "CHW"]}


class Picture(NamedTuple):
    """An upright image at its own size, and the width and height that the model saw."""

    image: Image.Image
    seen_size: tuple[int, int]


def read_image(
    path: Path,
    contents: bytes,
    model: Model,
    name: str,
    sizes: Sizes,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> tuple[Array, Picture, list[str]]:
    """The input's array, the picture, and what was done to make it."""
    info = model.feedable[name]
    image, steps = decode_image(path, contents)
    shape = sizes.known(name)
    layout, axes = _layout((None,) * 4 if shape is None else shape, model.format == "onnx")
    if not layout or 0 in axes.values() or info.dtype.kind not in "fiuV":
        raise InputError(f"'{path}' is an image, and the input '{name}' {info} cannot hold one")
    mode = _MODES[axes.get("C", 1) or 3]
    size = axes["W"] or image.width, axes["H"] or image.height
    check_size(f"the input '{name}'", (axes.get("N") or 1, *size, len(mode)), FLOAT32)
    sizes.guessed |= None in (axes["W"], axes["H"])
    if mode != "RGBA" and image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
        steps.append("put it on white")
    normalization = _normalization(model, name, info, mean, std)
    if info.dtype == np.int8 and normalization is None and _holds_signed_bytes(image):
        image = image.point(lambda byte: byte ^ 128)
        steps.append(
            "took its bytes as signed, since they wrap around (--mean or --std stops this)"
        )
    if size != image.size:
        steps.append(f"resized it to {size[0]}x{size[1]}")
    steps.append(f"{_MODE_NAMES[mode]}, {layout}")
    resized = image.convert(mode).resize(size, Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(resized))
    values, step = _scaled(pixels, info, normalization)
    if layout.endswith("CHW"):
        values = values.transpose(2, 0, 1)
    if layout == "flat":
        values = values.ravel()
    elif "C" not in layout:
        values = values[..., 0]
    if layout.startswith("N") or layout == "flat":
        values = values[None].repeat(axes["N"] or 1, axis=0)
    return np.ascontiguousarray(values), Picture(image, size), [*steps, step]


def _holds_signed_bytes(image: Image.Image) -> bool:
    """Whether it is a camera's int8 frame, saved as if its bytes were unsigned.

    Smooth shading through zero then shows as jumps between black and white, and almost nothing
    passes through middle grey. A drawing jumps too, but has few other shades.
    """
    unsigned = np.asarray(image)

    def jumps(pixels: Array) -> int:
        return int(np.count_nonzero(np.abs(np.diff(pixels.astype(np.int16), axis=1)) > 224))

    is_shaded = np.mean((unsigned > 16) & (unsigned < 240)) > 0.5
    return bool(is_shaded) and jumps(unsigned) > image.height + 5 * jumps(unsigned.view(np.int8))


def _layout(
    shape: tuple[int | None, ...], channels_first: bool
) -> tuple[str, dict[str, int | None]]:
    """The layout's name, empty if no picture fits, and the size of each of its axes."""
    layouts = _LAYOUTS.get(len(shape), [])[:: -1 if channels_first else 1]
    fitting = [layout for layout in layouts if shape[layout.index("C")] in _MODES]
    if len(shape) == 3 and shape[0] is None and shape[2] is not None:
        fitting.append("NHW")
    fitting += [layout for layout in layouts if shape[layout.index("C")] is None]
    if len(shape) == 2 and shape[0] not in (1, None):
        fitting.append("HW")
    if fitting:
        return fitting[0], dict(zip(fitting[0], shape, strict=True))
    if len(shape) == 2 and shape[1] and (side := isqrt(shape[1])) ** 2 == shape[1] > 1:
        return "flat", {"N": shape[0], "H": side, "W": side}
    return "", {}


def _normalization(
    model: Model,
    name: str,
    info: TensorInfo,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> tuple[Array, Array, str] | None:
    """The mean and std, and where they come from. None leaves the pixels as integers."""
    if mean or std:
        return np.array(mean or [0]), np.array(std or [1]), "as asked"
    is_float = "float" in info.dtype.name
    if name in model.normalization and (is_float or info.quantization):
        packed = [np.ravel(part) for part in model.normalization[name]]
        # A uint8 input's quantization undoes a mean and std that all channels share.
        if info.dtype != np.uint8 or any(len(set(part)) > 1 for part in packed):
            return packed[0], packed[1], "from the model's metadata"
    return (
        (np.array([0]), np.array([255]), "by default; see --mean and --std") if is_float else None
    )


def _scaled(
    pixels: Array, info: TensorInfo, normalization: tuple[Array, Array, str] | None
) -> tuple[Array, str]:
    if normalization is None:
        if info.dtype == np.int8:
            return (pixels.astype(np.int16) - 128).astype(np.int8), "pixel - 128, by default"
        if info.dtype == np.int16 and info.quantization:
            real, step = quantize(pixels / np.float32(255), info)
            return real, f"pixel / 255, by default; {step}"
        return pixels.astype(info.dtype), "raw pixels"
    mean, std, origin = normalization
    channels = pixels.shape[-1]
    if not {len(mean), len(std)} <= {1, channels}:
        raise InputError(
            f"the mean and std ({origin}) have {len(mean)} and {len(std)} values, "
            f"but the image has {channels} channel{'s' * (channels > 1)}"
        )
    if not std.all():
        raise InputError(f"the std ({origin}) must not be 0")
    real = (pixels - mean.astype(np.float32)) / std.astype(np.float32)
    centred = f"(pixel - {_listed(mean)})" if mean.any() else "pixel"
    formula = f"{centred} / {_listed(std)}, {origin}"
    if info.quantization:
        codes, step = quantize(real, info)
        return codes, f"{formula}; {step}"
    # The network refuses fractions for a plain integer input.
    return real.astype(info.dtype) if "float" in info.dtype.name else real, formula


def _listed(numbers: Array) -> str:
    text = ", ".join(f"{number:g}" for number in numbers)
    return f"[{text}]" if len(numbers) > 1 else text
