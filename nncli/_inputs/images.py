"""Fit a picture to an input: its size, channels, layout and range of values.

Pillow does the resizing, as it does in transformers' image processors, so that the pixels match.
Images of more than 8 bits are resized in floats, to keep their low bits.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from .._card import ASSUMED, Fact, ModelCard
from .._card.image_processors import Size
from .._card.images import CHANNELS, ImageInput, ImageLayout
from .._card.sizes import Sizes
from ..runtime.network import FLOAT32, Array, InputError
from .arrays import check_size
from .contents import Picture
from .inputs import Fitted, SeenImage

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# These are the weights of red, green and blue in grey, as Pillow has them.
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


def fit_picture(
    path: Path, picture: Picture, card: ModelCard, name: str, sizes: Sizes
) -> tuple[Fitted, SeenImage]:
    spec, steps = card.image(name), picture.steps.copy()
    if (layout := spec.layout(sizes.known(name))) is None or card.log_mel:
        raise InputError(
            f"'{path}' is an image, and the input '{name}' {spec.info} cannot hold one"
        )
    size, crop = _geometry(picture.image.size, spec, layout, sizes)
    check_size(f"the input '{name}'", (layout.sizes.get("N") or 1, *size, layout.channels), FLOAT32)
    if layout.channels != 4 and picture.image.has_transparency_data:
        steps.append("put it on white")
    is_stored = card.flags.stored_integers and spec.info.dtype.kind in "iu"
    is_signed = is_stored and spec.info.dtype == np.int8
    if picture.deep is None:
        # Signed bytes are shifted to unsigned ones, so that resizing sees them in their order.
        image = picture.image.point(lambda byte: byte ^ 128) if is_signed else picture.image
        planes = [_in_bytes(image, layout.channels)]
    else:
        planes = _in_floats(picture, layout.channels)
    resample = spec.processor.filter if spec.processor else Image.Resampling.BILINEAR
    pixels = np.dstack([np.asarray(plane.resize(size, resample).crop(crop)) for plane in planes])
    view = SeenImage(picture, (pixels.shape[1], pixels.shape[0]), tuple(np.divide(crop, size * 2)))
    if size != picture.image.size:
        steps.append(f"resized it to {size[0]}x{size[1]}")
    if view.size != size:
        steps.append("cropped the middle {}x{}".format(*view.size))
    if spec.processor and spec.processor.is_bgr:
        pixels = pixels[..., ::-1]
    if is_stored:
        values = np.rint(pixels).astype(int) - 128 * is_signed
        scaling = Fact(name, "values", "the stored integers", "--stored-integers")
    else:
        values, scaling = _scaled(path, pixels, picture, spec)
    steps += [f"{CHANNELS[layout.channels]}, {layout.name}", f"{scaling.value} ({scaling.source})"]
    facts = [fact for fact in spec.facts(layout) if fact.name != "values"]
    return Fitted(_laid_out(values, layout), steps, [*facts, scaling]), view


def _geometry(
    original: Size, spec: ImageInput, layout: ImageLayout, sizes: Sizes
) -> tuple[Size, tuple[int, int, int, int]]:
    """Return the size to resize to, and the part of that to keep."""
    fixed, processor = (layout.sizes["W"], layout.sizes["H"]), spec.processor
    if processor and (processor.resize or processor.crop):
        size = processor.resize.of(original) if processor.resize else original
        kept = processor.crop or size
        if all(side in (None, has) for side, has in zip(fixed, kept, strict=True)):
            margins = [(whole - part) / 2 for whole, part in zip(size, kept, strict=True)]
            left, top = (round(n) if processor.rounds_margin else int(n // 1) for n in margins)
            return size, (left, top, left + kept[0], top + kept[1])
        if not sizes.is_asked(spec.port):
            raise InputError(
                f"{processor.source} makes this image {kept[0]}x{kept[1]}, but the input "
                f"'{spec.port}' is {spec.info}; to stretch it to a size, give that with --shape"
            )
    sizes.guessed |= None in fixed
    size = fixed[0] or original[0], fixed[1] or original[1]
    return size, (0, 0, *size)


def _in_bytes(image: Image.Image, channels: int) -> Image.Image:
    if channels != 4 and image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == _MODES[channels] else image.convert(_MODES[channels])


def _in_floats(picture: Picture, channels: int) -> list[Image.Image]:
    """Return a float image for each channel, since Pillow resizes floats one channel at a time."""
    values, white = picture.deep, picture.white or 1
    assert values is not None
    if channels == 1 and values.shape[2] == 3:
        values = values @ _LUMA
    opacity = np.asarray(picture.image.convert("RGBA"))[..., 3:] / np.float32(255)
    if channels != 4 and picture.image.has_transparency_data:
        values = values * opacity + white * (1 - opacity)
    values = np.broadcast_to(values, (*values.shape[:2], min(channels, 3)))
    planes = [*np.moveaxis(values, 2, 0), opacity[..., 0] * white][:channels]
    return [Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in planes]


def _scaled(path: Path, pixels: Array, picture: Picture, spec: ImageInput) -> tuple[Array, Fact]:
    """Return real values as floats, and stored ones as integers."""
    stated, dtype, white = spec.normalization, spec.info.dtype, picture.white
    if white is None and (stated is None or stated.source == ASSUMED):
        return pixels, Fact(spec.port, "values", "the image's own", "the image")
    if white is not None and picture.deep is not None:
        pixels = pixels.clip(0, white)  # Some filters overshoot.
        if stated is None and dtype.itemsize > 1:
            return np.rint(pixels).astype(int), spec.values
        pixels = pixels * np.float32(255 / white)
    if stated is None:
        return np.rint(pixels).astype(int) - 128 * (dtype == np.int8), spec.values
    mean, std = np.array(stated.mean, np.float32), np.array(stated.std, np.float32)
    channels = pixels.shape[-1]
    if not {len(mean), len(std)} <= {1, channels}:
        raise InputError(
            f"the mean and std ({stated.source}) have {len(mean)} and {len(std)} values, "
            f"but the image has {channels} channel{'s' * (channels > 1)}"
        )
    if not std.all():
        raise InputError(f"the std ({stated.source}) must not be 0")
    if white is None:
        if stated.typed_unit is None:
            raise InputError(
                f"'{path}' does not say which value is white, and the normalization from "
                f"{stated.source} needs that; give --mean and --std in the image's own units"
            )
        pixels = pixels * np.float32(stated.typed_unit)
    return (pixels - mean) / std, spec.values


def _laid_out(values: Array, layout: ImageLayout) -> Array:
    if layout.name.endswith("CHW"):
        values = values.transpose(2, 0, 1)
    if layout.name == "flat":
        values = values.ravel()
    elif "C" not in layout.name:
        values = values[..., 0]
    if "N" in layout.sizes:
        values = values[None].repeat(layout.sizes["N"] or 1, axis=0)
    return np.ascontiguousarray(values)
