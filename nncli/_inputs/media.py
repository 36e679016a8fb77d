"""Decode videos and compressed sounds with PyAV, which is optional.

Both are yielded piece by piece, so that memory does not grow with a file's length.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..runtime.network import Array, InputError
from .contents import Encoded, Picture

# Only plain containers are allowed, and no protocol. A playlist would open the files that it names.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,flv,asf,mpeg,mpegts,ogg,mp3,aac,amr,caf,flac",
    "protocol_whitelist": "none",
}
# A codec's own frames are so short that handling each would take longer than decoding it.
_BLOCK = 2**14


def has_video(file: Encoded) -> bool:
    with _container(file, "video") as container:
        return _video_in(container) is not None


def frames_in(file: Encoded) -> Iterator[tuple[Picture, float | None]]:
    """Yield each frame upright, with its time in seconds."""
    from PIL import Image

    from .pictures import deep_picture

    with _container(file, "video") as container:
        count = 0
        for count, frame in enumerate(container.decode(_video_in(container)), 1):  # noqa: B007
            is_deep = frame.format.components[0].bits > 8
            pixels = frame.to_ndarray(format="rgb48le" if is_deep else "rgb24")
            pixels = np.rot90(pixels, round(frame.rotation / 90))
            steps = [f"read a {pixels.shape[1]}x{pixels.shape[0]} frame"]
            if is_deep:
                yield deep_picture(pixels, 65535, steps), frame.time
            else:
                yield Picture(Image.fromarray(pixels), steps), frame.time
        if not count:
            raise InputError(f"the video '{file.path}' has no frames")


def blocks_in(file: Encoded) -> Iterator[tuple[Array, int]]:
    """Yield a sound piece by piece, as [samples, channels] with its rate."""
    with _container(file, "sound") as container:
        import av

        if not container.streams.audio:
            raise InputError(f"'{file.path}' has no sound, and the model takes no images")
        in_floats = av.AudioResampler("fltp", frame_size=_BLOCK)
        has_begun, damage = False, None
        for packet in container.demux(container.streams.best("audio")):
            try:
                frames = packet.decode()
            except av.InvalidDataError as error:
                # Tags and cuts leave stray bytes at either end. Only a gap within loses sound.
                damage = error if has_begun else None
                continue
            if frames and damage:
                raise damage
            for frame in frames:
                has_begun = True
                yield from _converted(file, in_floats, frame)
        yield from _converted(file, in_floats, None)


def _converted(file: Encoded, in_floats: Any, frame: Any) -> list[tuple[Array, int]]:
    """Return the blocks that a frame completes, or with None, the last one."""
    try:
        return [(one.to_ndarray().T, one.sample_rate) for one in in_floats.resample(frame)]
    except ValueError:
        raise InputError(f"the sound '{file.path}' changes its rate or channels midway") from None


def _video_in(container: Any) -> Any:
    """Return the first video stream that is not a still picture, such as a song's cover."""
    from av.stream import Disposition

    moving = (x for x in container.streams.video if not x.disposition & Disposition.attached_pic)
    return next(moving, None)


@contextmanager
def _container(file: Encoded, what: str) -> Iterator[Any]:
    try:
        import av
    except ImportError:
        raise InputError(
            f"'{file.path}' is a video or a compressed sound, which needs nncli's `media` extra: "
            "pip install av"
        ) from None
    from .pictures import most_pixels

    options = _OPTIONS | {"max_pixels": str(min(most_pixels(), 2**31 - 1))}
    try:
        with (
            file.open() as stream,
            av.open(stream, "r", options=options, metadata_errors="replace") as container,
        ):
            if what == "video" and not container.streams:
                raise av.InvalidDataError(0, "it holds no streams")
            yield container
    except av.FFmpegError as error:
        raise InputError(
            f"the {what} '{file.path}' is damaged, or cannot be decoded: {error.strerror}"
        ) from None
