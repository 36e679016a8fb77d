"""Converts ImageDecoder, whose input is the bytes of an image file."""

from ....runtime.network import Builder, Tensor
from ....runtime.network.layers.pictures import DecodeImage
from ..registry import choice, operator


@operator("ImageDecoder", since=20)
def image_decoder(net: Builder, x: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    pixels = net.add(DecodeImage(choice({"RGB": 3, "BGR": 3, "Grayscale": 1}, pixel_format)), x)
    return net.flip(pixels, 2) if pixel_format == "BGR" else pixels
