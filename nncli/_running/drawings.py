"""Draw each report's boxes or mask on its image, and name the files, for --draw."""

import os
from collections import Counter
from pathlib import Path

from .._inputs.request import FileSet
from .._outputs import drawing
from .._outputs.report import Report
from .._tasks.masks import Mask
from .._writing.files import check_output, make_folder
from ..runtime.network import InputError

_PICTURES = ".png", ".jpg", ".jpeg"


class Drawings:
    """Drawings go to `target`. For several images it is a folder, laid out as the inputs are."""

    def __init__(self, target: Path, files: FileSet | None, is_series: bool) -> None:
        self._target, self._files, self._is_series, self.count = target, files, is_series, 0
        if not is_series:
            check_output(target, _PICTURES)
            return
        if target.suffix.lower() in _PICTURES and not os.path.isdir(target):
            raise InputError(f"for several images, --draw needs a folder, and not '{target}'")
        if files and files.is_folder and _lies_in(target, files.root):
            raise InputError(f"--draw needs a folder outside of '{files.root}', which has inputs")
        make_folder(target)
        self._stems = (
            Counter(files.relative(x).with_suffix("") for x in files.items) if files else {}
        )

    def draw(self, report: Report) -> None:
        view, answer, run = report.first.inputs.view, report.answer, report.document
        if view is None:
            raise InputError("--draw needs an --input that is an image")
        if isinstance(answer, Mask):
            picture = drawing.draw_mask(view.picture.image, answer.classes, run["segments"])
        elif run["detections"] is not None:
            picture = drawing.draw_boxes(view.picture.image, run["detections"])
        else:
            shapes = ", ".join(str(list(output["shape"])) for output in run["outputs"])
            raise InputError(
                f"there is nothing to draw: the outputs ({shapes}) are neither decoded boxes with "
                "scores nor a mask"
            )
        drawing.save_picture(self._path_for(report) if self._is_series else self._target, picture)
        self.count += 1

    def _path_for(self, report: Report) -> Path:
        origin = report.origin()
        item = (
            self._files.relative(Path(origin["file"]))
            if self._files
            else Path(Path(origin["file"]).name)
        )
        name = item.name if self._stems.get(item.with_suffix(""), 0) > 1 else item.stem
        frame = f".{origin['frame']:06}" if "frame" in origin else ""
        path = self._target / item.with_name(f"{name}{frame}.png")
        make_folder(path.parent)
        return path


def _lies_in(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
