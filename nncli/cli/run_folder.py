"""`nncli run` on each file of a folder."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from .._inputs import gather_inputs
from .._inputs.folder_input import FolderInput, Notes, cause_of
from .._inputs.folders import test_data_files
from .._outputs.expected_rows import rows_among
from .._outputs.rows import failed_row
from .._writing.files import make_folder
from .._writing.progress import with_progress
from .._writing.terminal import note
from .._writing.text import Document, counted
from ..runtime.network import Error, InputError
from .output_files import PICTURES
from .run_windows import window_rows
from .runner import Runner


def folder_rows(
    runner: Runner, folder: FolderInput, draw: Path | None, expected: Sequence[str]
) -> Iterator[Document]:
    """A file that fails gets a row with its error, and the rest go on."""
    say, pictures = Notes(note), _Pictures(draw, folder) if draw else None
    saved = rows_among(expected)
    for rows in saved.values():
        rows.match([item.relative_to(folder.path) for item in folder.items], note)
    by_stem = cache(_files_by_stem)

    def rows_of(item: Path) -> Iterator[Document]:
        inputs = gather_inputs(runner.model, folder.request_for(item), say)
        if inputs.windows:
            yield from (row for row, _ in window_rows(runner, inputs, say))
            return
        relative, settings = item.relative_to(folder.path), runner.settings
        files = [_paired(one, relative, by_stem) for one in expected if one not in saved]
        outcome = runner.run(inputs, files, say)
        if pictures:
            if inputs.picture is None:
                raise InputError("--draw needs images, and this is not one")
            runner.draw(inputs, outcome, pictures.place_for(relative))
            pictures.count += 1
        row = outcome.row(str(item))
        for one in saved.values():
            row["checks"] += one.check(relative, row, outcome.results, settings.atol, settings.rtol)
        yield row

    for item in with_progress(folder.items, len(folder.items)):
        try:
            yield from rows_of(item)
            say.is_first = False
        except (Error, MemoryError) as error:
            yield failed_row(str(item), cause_of(error))
    say.finish()
    if pictures:
        note(f"Drew {counted(pictures.count, 'picture')} in '{draw}'.")


def _paired(expected: str, item: Path, by_stem: Callable[[Path], dict[str, Path]]) -> str:
    """In a folder of expected outputs, the one that is named like the item, suffix aside."""
    folder = Path(expected)
    if not os.path.isdir(folder) or test_data_files(folder, "output"):
        return expected
    if os.path.exists(folder / item):
        return str(folder / item)
    if found := by_stem((folder / item).parent).get(item.stem):
        return str(found)
    raise InputError(f"'{folder}' has no file named like '{item}'")


def _files_by_stem(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("*"), reverse=True)}


class _Pictures:
    """Where --draw puts them: as the inputs lie, each as a PNG."""

    def __init__(self, root: Path, folder: FolderInput) -> None:
        if root.suffix.lower() in PICTURES and not os.path.isdir(root):
            raise InputError(f"for a folder of images, --draw needs a folder, and not '{root}'")
        ours, theirs = (Path(os.path.realpath(path)) for path in (root, folder.path))
        if ours.is_relative_to(theirs):
            raise InputError(f"--draw needs a folder outside of '{folder.path}', which has inputs")
        make_folder(root)
        self._root, self.count = root, 0
        self._inputs = set(map(os.path.realpath, folder.items))
        self._stems = Counter(x.relative_to(folder.path).with_suffix("") for x in folder.items)

    def place_for(self, item: Path) -> Path:
        is_shared = self._stems[item.with_suffix("")] > 1
        path = self._root / item.with_name(f"{item.name if is_shared else item.stem}.png")
        if os.path.realpath(path) in self._inputs:
            raise InputError(f"--draw would overwrite the input '{path}'")
        make_folder(path.parent)
        return path
