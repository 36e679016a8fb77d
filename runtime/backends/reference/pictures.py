"""This workload decodes an image file with Pillow, and checks its size before it reads pixels."""

import io
import warnings

import numpy as np

from ...network import Array, Error, LayerError, check_limit
from ...network.layers.pictures import DecodeImage
from .registry import workload

# These are the formats that ONNX names. Pillow knows others, of which some are programs.
_FORMATS = "BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"
# A pixel takes four bytes, in each of the copies that decode and convert it.
_BYTES_A_PIXEL = 16


@workload(DecodeImage)
def decode_image(layer: DecodeImage, x: Array) -> Array:
    from PIL import Image  # It is slow to import, and listing the layers does without.

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(x.tobytes()), formats=_FORMATS) as file,
        ):
            size = _BYTES_A_PIXEL * file.width * file.height
            check_limit("tensor_bytes", size, f"decoding a {file.width}x{file.height} image")
            is_deep = file.mode.startswith("I")  # Pillow would clip 16-bit pixels, not scale them.
            image = Image.fromarray((np.asarray(file) >> 8).astype(np.uint8)) if is_deep else file
            return np.atleast_3d(np.asarray(image.convert("RGB" if layer.channels == 3 else "L")))
    except Error:
        raise
    except Exception as error:  # Each of Pillow's decoders fails in its own ways.
        raise LayerError(f"its input is no image that it can read: {error}") from None
