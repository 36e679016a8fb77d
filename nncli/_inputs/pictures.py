"""Decode an image file, frame by frame, with Pillow.

Pillow's conversions drop all but 8 bits, so deeper images are also kept as arrays of floats.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .._reading import quietly
from ..runtime.network import Array, InputError
from ..runtime.network.errors import LimitError
from ..runtime.network.limits import limit
from .contents import Encoded, Picture

# A pixel takes four bytes, in each of the copies that rotate, convert and compose it.
_BYTES_A_PIXEL = 32
# Pillow hands PostScript, which is a program, to Ghostscript. An IPTC file may hold some.
_PROGRAMS = ("EPS", "IPTC")
# The further frames of these are previews, depth maps or layers of the one picture.
_SINGLE = ("MPO", "PSD")


def is_image(file: Encoded) -> bool:
    with file.open() as stream:
        try:
            with _bounded():
                return bool(Image.open(stream).format)
        except UnidentifiedImageError:
            return False
        except Exception:  # The image is damaged, and `pictures_in` says how.
            return True


def pictures_in(file: Encoded) -> Iterator[Picture]:
    """Yield the picture, or each frame of an animation, or each page of a TIFF file."""
    with file.open() as stream:
        with decoding(file.path):
            image = Image.open(stream)
            if image.format in _PROGRAMS:
                raise ValueError(f"{image.format} is not read; convert it to PNG")
        for frame in [0] if image.format in _SINGLE else count():
            with decoding(file.path):
                try:
                    image.seek(frame) if frame else None
                except EOFError:
                    return
                if frame and _is_preview(image):
                    continue
                low_bytes = _low_bytes(file, image, frame)
                picture = picture_of(image, low_bytes)
            yield picture


def picture_of(image: Image.Image, low_bytes: Image.Image | None = None) -> Picture:
    steps = [f"read a {image.width}x{image.height} image"]
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        steps.append("turned it upright")
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits.
        values = np.asarray(upright)
        picture = deep_picture(values[..., None], _white_of(image), steps)
        if "transparency" in upright.info:
            is_opaque = values != upright.info["transparency"]
            picture.image.putalpha(Image.fromarray(is_opaque * np.uint8(255)))
        return picture
    upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    if low_bytes is None:
        return Picture(upright, steps)
    high, low = (np.asarray(part)[..., :3] for part in (upright, low_bytes))
    return Picture(upright, steps, high * np.float32(256) + low, 65535)


def deep_picture(values: Array, white: float | None, steps: list[str]) -> Picture:
    """Make a picture of [height, width, channels]. Its 8-bit image is only for drawing on."""
    deep = values.astype(np.float32)
    finite = np.nan_to_num(deep, posinf=0, neginf=0)
    shown = (finite / (white or finite.max() or 1) * 255).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(shown if shown.shape[2] > 1 else shown[..., 0]).convert("RGB")
    return Picture(image, steps, deep, white)


def _white_of(image: Image.Image) -> float | None:
    if not image.mode.startswith("I;16") and (image.mode, image.format) not in (
        ("I", "PPM"),
        ("I", "PNG"),
    ):
        return None
    bits = image.getexif().get(ExifTags.Base.BitsPerSample) if image.format == "TIFF" else None
    return 2.0 ** int(np.ravel(bits or 16)[0]) - 1


def _is_preview(page: Image.Image) -> bool:
    return page.format == "TIFF" and bool(page.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1)


def _low_bytes(file: Encoded, image: Any, frame: int) -> Image.Image | None:
    """Return the low bytes of a 16-bit colour image, or None for any other image.

    Pillow keeps only the high bytes. Decoding again in the other byte order gives the low ones.
    """
    if not image.tile or image.mode.startswith(("I", "F")):
        return None
    codec, _, _, arguments = image.tile[0]
    packing = str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
    if not re.search(";16[BLN]", packing) and not (codec == "ppm" and arguments[-1] > 255):
        return None
    if (
        image.format not in ("PNG", "TIFF")
        or not re.match("RGB[AX]?;", packing)
        or (frame and image.format == "PNG")
    ):
        raise ValueError("its low bits would be lost; save it as a 16-bit RGB or grey PNG")
    other = packing[:-1] + ("L" if packing.endswith("B") else "B")
    with file.open() as stream:
        again: Any = Image.open(stream)
        again.seek(frame)
        again.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in again.tile
        ]
        return ImageOps.exif_transpose(again)


def most_pixels() -> int:
    return limit("tensor_bytes") // _BYTES_A_PIXEL


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    try:
        with _bounded():
            yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise LimitError(
            f"the image '{path}' has over {most_pixels():,} pixels, which is all that the limit "
            "tensor_bytes allows. Raise it with --limit tensor_bytes=N"
        ) from None
    except Exception as error:  # Each of Pillow's decoders fails in its own ways.
        raise InputError(f"cannot read the image '{path}': {str(error) or 'damaged'}") from None


@contextmanager
def _bounded() -> Iterator[None]:
    """Bound an image's size by Pillow's own limit, which also covers the frames inside a file."""
    with quietly():
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, most_pixels()
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before
