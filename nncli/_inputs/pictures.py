"""Decodes an image file, with Pillow."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..runtime.network import Array, InputError
from ..runtime.network.errors import LimitError
from ..runtime.network.limits import limit

# A pixel takes four bytes, in each of the copies that turn, convert and compose it.
_BYTES_A_PIXEL = 32
# Pillow hands PostScript, which is a program, to Ghostscript. An IPTC file may hold some.
_PROGRAMS = ("EPS", "IPTC")


def is_image(contents: bytes) -> bool:
    try:
        with _opened(contents):
            return True
    except UnidentifiedImageError:
        return False
    except Exception:  # a damaged image; `decode_image` says how
        return True


def decode_image(path: Path, contents: bytes) -> tuple[Image.Image, list[str]]:
    """The image, upright and with 8 bits a channel, and what was done."""
    try:
        with _opened(contents) as file:
            if file.format in _PROGRAMS:
                raise ValueError(f"{file.format} is not read; convert it to PNG")
            steps = [f"read a {file.width}x{file.height} image"]
            if file.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                steps.append("turned it upright")
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith(("I", "F")):  # Pillow would clip these, not scale them
                image = _in_bytes(image, _white_of(file, np.asarray(image)))
            return image.convert("RGBA" if image.has_transparency_data else "RGB"), steps
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise LimitError(
            f"the image '{path}' has over {_most_pixels():,} pixels, which is all that the limit "
            "tensor_bytes allows. Raise it with --limit tensor_bytes=N"
        ) from None
    except Exception as error:  # each of Pillow's decoders fails in its own ways
        raise InputError(f"cannot read the image '{path}': {str(error) or 'damaged'}") from None


def _white_of(file: Image.Image, pixels: Array) -> float:
    """The value of white in a grey image of over 8 bits."""
    if file.mode.startswith("I;16") or (file.mode, file.format) in (("I", "PPM"), ("I", "PNG")):
        bits = file.getexif().get(ExifTags.Base.BitsPerSample) if file.format == "TIFF" else None
        return 2.0 ** int(np.ravel(bits or 16)[0]) - 1
    for white in (1, 255) if file.mode == "F" else (255,):
        if 0 <= pixels.min() <= pixels.max() <= white:
            return white
    raise ValueError(
        f"its values run from {pixels.min():g} to {pixels.max():g}, and it does not say which is "
        "white; scale them to between 0 and 1, or give them as a .npy array"
    )


def _in_bytes(image: Image.Image, white: float) -> Image.Image:
    pixels = np.asarray(image)
    grey = Image.fromarray(np.rint(pixels * np.float32(255 / white)).clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray((pixels != image.info["transparency"]) * np.uint8(255)))
    return grey


def _most_pixels() -> int:
    return limit("tensor_bytes") // _BYTES_A_PIXEL


@contextmanager
def _opened(contents: bytes) -> Iterator[Image.Image]:
    """Pillow's own bound is used, since it also covers the frames inside a file."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, _most_pixels()
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(io.BytesIO(contents)) as file:
                yield file
    finally:
        Image.MAX_IMAGE_PIXELS = before
