"""Read how an image is prepared, from the settings of transformers' image processors or timm's.

Each becomes the same few steps: resize, crop and normalize. A step that nncli does not know is
refused, since leaving it out would silently change the answer.
"""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from .facts import Settings

Size: TypeAlias = tuple[int, int]  # The width comes first, as in Pillow.

# Each filter's index is its number in Pillow, which the settings use too.
FILTERS = "nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"
_REMEDY = "prepare the pixels yourself, and give them as a .npy array"

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "resample": 3,
}
_CROPS = {"do_center_crop": True, "crop_size": 224}
_DETECTS = _IMAGENET | {"size": 800, "max_size": 1333, "keeps_proportions": True}
# A file may leave out what its processor does by default, and old ones leave out much.
# keeps_proportions means that a plain number for `size` is the shorter side, and not both.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": {"size": 224},
    "beit": _CROPS | {"size": 256, "resample": 3},
    "deit": _CROPS | {"size": 256, "resample": 3},
    "siglip": {"size": 224, "resample": 3},
    "dpt": {"size": 384, "resample": 3},
    "blip": _CLIP | {"size": 384},
    "segformer": _IMAGENET | {"size": 512},
    "efficientnet": {"size": 346, "resample": 0, "crop_size": 289, "include_top": True},
    "convnext": {"size": 384, "crop_pct": 0.875, "keeps_proportions": True},
    "poolformer": _IMAGENET
    | _CROPS
    | {"size": 224, "resample": 3, "crop_pct": 0.9, "keeps_proportions": True},
    "levit": _IMAGENET | _CROPS | {"size": 224, "resample": 3, "keeps_proportions": True},
    "mobilevit": _CROPS
    | {"size": 224, "crop_size": 256, "keeps_proportions": True}
    | {"do_normalize": False, "do_flip_channel_order": True},
    "rtdetr": _IMAGENET | {"size": {"height": 640, "width": 640}, "do_normalize": False},
    **dict.fromkeys(
        ["clip", "chineseclip", "bit"], _CLIP | _CROPS | {"size": 224, "keeps_proportions": True}
    ),
    **dict.fromkeys(
        ["mobilenetv1", "mobilenetv2"], _CROPS | {"size": 256, "keeps_proportions": True}
    ),
    **dict.fromkeys(["detr", "conditionaldetr", "deformabledetr", "yolos"], _DETECTS),
}
# These steps are applied here, or concern only the labels of training data.
# fmt: off
_KNOWN_STEPS = {
    "do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb",
    "do_flip_channel_order", "do_reduce_labels", "do_convert_annotations",
}
# fmt: on
_UNKNOWN_SETTINGS = "pad_size", "size_divisor", "min_pixels", "max_pixels", "max_num_patches"


class ResizeRule(NamedTuple):
    """A resize rule gives an image's new size."""

    # It is "exactly", "shorter side", "within", or "nearest scale".
    rule: str
    size: Size
    longest: int | None = None
    multiple: int = 1

    def of(self, image: Size) -> Size:
        if self.rule == "exactly":
            return self.size
        scales = [wanted / side for wanted, side in zip(self.size, image, strict=True)]
        if self.rule == "nearest scale":
            scale = min(reversed(scales), key=lambda one: abs(1 - one))
            width, height = (round(n * scale / self.multiple) * self.multiple for n in image)
        elif self.rule == "within":
            width, height = (int(n * min(scales)) for n in image)
        else:
            short, long = sorted(image)
            sides = [self.size[0], self.size[0] * long // short]
            if self.longest and self.size[0] * long / short > self.longest:
                sides = [round(self.longest * short / long), self.longest]
            width, height = (n - n % self.multiple for n in sides[:: -1 if long == image[0] else 1])
        return max(width, 1), max(height, 1)

    def __str__(self) -> str:
        size = f"{self.size[0]}x{self.size[1]}"
        if self.rule == "shorter side":
            longer = f", and the longer to at most {self.longest}" if self.longest else ""
            return f"the shorter side to {self.size[0]}{longer}"
        return f"to {size}" if self.rule == "exactly" else f"to about {size}, in proportion"


@dataclass(frozen=True)
class ImageProcessor:
    source: str
    resize: ResizeRule | None
    filter: int
    crop: Size | None
    # Pixels from 0 to 255 become (pixel - mean) / std.
    mean: list[float]
    std: list[float]
    is_bgr: bool = False
    # torchvision rounds a crop's odd margin to an even offset, and transformers rounds it down.
    rounds_margin: bool = False


def read_image_processor(preprocessor: Settings, config: Settings) -> ImageProcessor | None:
    """Return None if the files describe no images."""
    if not any(key in preprocessor.values for key in ("size", "image_mean", "do_resize")):
        timm = config.part("pretrained_cfg") or config  # Optimum saves them at the top level.
        if {"input_size", "mean"} <= timm.values.keys():
            return _from_timm(timm)
        if (
            _family(preprocessor) not in _DEFAULTS
            and "image_processor_type" not in preprocessor.values
        ):
            return None
    return _from_transformers(preprocessor)


def _family(stated: Settings) -> str:
    kind = stated.get("image_processor_type", "") or stated.get("feature_extractor_type", "")
    return re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", kind).lower()


def _from_transformers(stated: Settings) -> ImageProcessor:
    family = _family(stated)
    # A detector pads the images of a batch to one size, which leaves a single one as it is.
    harmless = {"do_pad"} if family.endswith(("detr", "yolos")) else set()
    for key, value in stated.values.items():
        is_step = key.startswith("do_") and key not in _KNOWN_STEPS | harmless
        if value and (is_step or key in _UNKNOWN_SETTINGS):
            raise stated.refusal(key, _REMEDY)
    has_mean = family in _DEFAULTS or "image_mean" in stated.values
    if stated.get("do_normalize", True) and not has_mean:
        raise stated.refusal("image_mean", _REMEDY)
    settings = Settings(stated.source, _DEFAULTS.get(family, {}) | stated.values)
    crops = settings.get("do_center_crop", False)
    processor = ImageProcessor(
        settings.source,
        _resize(settings, family) if settings.get("do_resize", True) else None,
        settings.get("resample", 2),
        _size(settings, "crop_size") if crops else None,
        *_normalization(settings),
        is_bgr=settings.get("do_flip_channel_order", False),
    )
    if not 0 <= processor.filter < len(FILTERS):
        raise settings.refusal("resample")
    return _with_margin(processor, settings, family)


def _resize(settings: Settings, family: str) -> ResizeRule:
    sizes, longest = settings.part("size"), settings.get("max_size", 0)
    if type(settings.values.get("size")) is int:
        if family not in _DEFAULTS:
            raise settings.refusal("size", _REMEDY)  # It may be one side or both.
        if settings.get("keeps_proportions", False):
            sizes = Settings(settings.source, {"shortest_edge": settings.values["size"]})
    if "shortest_edge" in sizes.values:
        side, longest = _count(sizes, "shortest_edge"), sizes.get("longest_edge", longest)
        return ResizeRule("shorter side", (side, side), longest, 16 if family == "yolos" else 1)
    if "max_width" in sizes.values:
        return ResizeRule("within", (_count(sizes, "max_width"), _count(sizes, "max_height")))
    size = _size(settings, "size")
    multiple = _count(settings, "ensure_multiple_of", 1)
    if settings.get("keep_aspect_ratio", False):
        return ResizeRule("nearest scale", size, multiple=multiple)
    width, height = (round(side / multiple) * multiple for side in size)
    return ResizeRule("exactly", (width, height))


def _with_margin(processor: ImageProcessor, settings: Settings, family: str) -> ImageProcessor:
    """Apply the rule of processors that resize to more than `size`, and then crop the middle."""
    resize = processor.resize
    if resize is None or (family != "levit" and "crop_pct" not in settings.values):
        return processor
    share, side = settings.get("crop_pct", 0.875), resize.size[0]
    is_square = side == resize.size[1]
    if family not in ("convnext", "poolformer", "levit") or not (0 < share <= 1 and is_square):
        raise settings.refusal("crop_pct", _REMEDY)
    if family == "levit" and resize.rule == "exactly":
        return processor
    if family == "convnext" and side >= 384:
        return replace(processor, resize=ResizeRule("exactly", resize.size), crop=None)
    larger = ResizeRule("shorter side", (int(side / share),) * 2)
    crop = resize.size if family == "convnext" else processor.crop
    return replace(processor, resize=larger, crop=crop)


def _normalization(settings: Settings) -> tuple[list[float], list[float]]:
    """Fold the rescaling and the normalizing into one mean and std of pixels."""
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1.0
    if factor <= 0:
        raise settings.refusal("rescale_factor")
    mean, std = (settings.numbers(key, [0.5]) for key in ("image_mean", "image_std"))
    normalizes, extra = settings.get("do_normalize", True), settings.get("include_top", False)
    offset = settings.get("rescale_offset", False)
    # EfficientNet's include_top divides by the std once more.
    divisors = [one ** (normalizes + extra) / factor for one in std]
    return [(one * normalizes + offset) / factor for one in mean], divisors


def _from_timm(settings: Settings) -> ImageProcessor:
    shape = settings.numbers("input_size", [])
    if len(shape) != 3 or min(shape) < 1:
        raise settings.refusal("input_size")
    size, share = (int(shape[2]), int(shape[1])), settings.get("crop_pct", 0.875)
    if not 0 < share <= 2:
        raise settings.refusal("crop_pct")
    larger, mode = (int(size[0] / share), int(size[1] / share)), settings.get("crop_mode", "center")
    if mode != "squash" and (mode != "center" or size[0] != size[1]):
        raise settings.refusal("crop_mode", _REMEDY)
    if (interpolation := settings.get("interpolation", "bicubic")) not in FILTERS:
        raise settings.refusal("interpolation", _REMEDY)
    mean, std = (
        [255 * one for one in settings.numbers(key, _IMAGENET[f"image_{key}"])]
        for key in ("mean", "std")
    )
    resize = ResizeRule("exactly" if mode == "squash" else "shorter side", larger)
    chosen = FILTERS.index(interpolation)
    return ImageProcessor(settings.source, resize, chosen, size, mean, std, rounds_margin=True)


def _size(settings: Settings, key: str) -> Size:
    if type(settings.values.get(key)) is int:
        return (_count(settings, key),) * 2
    if (sides := settings.part(key)).values.keys() != {"width", "height"}:
        raise settings.refusal(key, _REMEDY)
    return _count(sides, "width"), _count(sides, "height")


def _count(settings: Settings, key: str, default: int = 0) -> int:
    if not 0 < (count := settings.get(key, default)) < 2**16:
        raise settings.refusal(key)
    return count
