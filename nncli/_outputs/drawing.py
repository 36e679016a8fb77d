"""Draw a detector's boxes or a segmenter's mask on the picture that it was given."""

from colorsys import hsv_to_rgb
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .._writing.files import writing
from .._writing.terminal import plain
from .._writing.text import Document
from ..runtime.network import Array

_OPACITY = 140
_MOST_IN_LEGEND = 12
_GOLDEN_RATIO = 0.618034


def draw_boxes(image: Image.Image, detections: list[Document]) -> Image.Image:
    canvas = image.convert("RGB")
    pen = ImageDraw.Draw(canvas)
    for found in reversed(detections):  # The best is drawn last, and so on top.
        left, right = sorted(_pixel(found[side], canvas.width) for side in ("left", "right"))
        top, bottom = sorted(_pixel(found[side], canvas.height) for side in ("top", "bottom"))
        thickness = max(1, max(canvas.size) // 200)
        pen.rectangle((left, top, right, bottom), outline=_colour(found["index"]), width=thickness)
        _tag(canvas, left, top, found, f"{found['score']:.2f}")
    return canvas


def draw_mask(image: Image.Image, classes: Array, segments: list[Document]) -> Image.Image:
    """Tint each class but 0, the background. What the model did not see stays clear too."""
    palette = np.zeros((max(classes.max(), *(one["index"] for one in segments)) + 1, 4), np.uint8)
    shown = [segment for segment in segments if segment["index"]]
    for segment in shown:
        palette[segment["index"]] = (*_colour(segment["index"]), _OPACITY)
    mask = Image.fromarray(palette[classes.clip(min=0)])
    canvas = Image.alpha_composite(image.convert("RGBA"), mask).convert("RGB")
    top = 0
    for segment in shown[:_MOST_IN_LEGEND]:
        top = _tag(canvas, 0, top, segment, f"{segment['share']:.0%}")
    return canvas


def save_picture(path: Path, picture: Image.Image) -> None:
    with writing(path) as file:
        picture.save(file, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")


def _pixel(fraction: float, size: int) -> int:
    return round(min(max(fraction, 0), 1) * (size - 1))


def _colour(index: int) -> tuple[int, ...]:
    """Return a colour that is light enough for black text, and far from those of nearby classes."""
    return tuple(
        round(255 * part) for part in hsv_to_rgb((index * _GOLDEN_RATIO + 0.3) % 1, 0.7, 1)
    )


def _tag(canvas: Image.Image, left: int, top: int, found: Document, figure: str) -> int:
    """Write a class's name on its colour, and return where the tag ends."""
    text = f" {plain(found['label'] or 'class ' + str(found['index']))[:40]}: {figure} "
    size = max(11, max(canvas.size) // 36)
    font, pen = ImageFont.load_default(size), ImageDraw.Draw(canvas)
    width, bottom = round(pen.textlength(text, font)), top + size * 5 // 4
    left = max(0, min(left, canvas.width - width))
    pen.rectangle((left, top, left + width, bottom), fill=_colour(found["index"]))
    pen.text((left, top), text, "black", font)
    return bottom + 1
