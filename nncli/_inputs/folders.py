"""Find the inputs in a folder, and pass over the notes and hidden files among them.

A file that cannot be read is still listed, so that it is reported and not silently left out.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .._reading import encoding_of
from ..runtime.network import InputError
from .contents import Say, is_prose

_NOT_DATA = (
    r"(readme|licen[cs]e|copying|notice)(\.(txt|rst|html))?|.*\.md|thumbs\.db|desktop\.ini"
    r"|.*\.partial\.(csv|jsonl)(\.old)?"  # These are the rows of an interrupted run.
)
_DOCUMENTS = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".html", ".yaml", ".yml", ".py")
_SAMPLED_BYTES = 4096
_MOST_NAMED = 5


def test_data_files(folder: Path, role: str = "input") -> list[Path]:
    """Return the files input_0.pb, input_1.pb and so on, if this is a folder that has them."""
    files: list[Path] = []
    while os.path.isfile(file := folder / f"{role}_{len(files)}.pb"):
        files.append(file)
    return files


def is_folder_of_inputs(path: Path) -> bool:
    """Return whether a path is a folder of several inputs. An ONNX test data set is just one."""
    return os.path.isdir(path) and not test_data_files(path)


def is_media(path: Path) -> bool:
    import mimetypes

    return (mimetypes.guess_type(path.name)[0] or "").startswith(("image/", "audio/"))


def folder_items(folder: Path, say: Say) -> list[Path]:
    """List the ONNX test data sets, or else every file that is not hidden, at any depth."""

    def in_counting_order(path: Path) -> str:
        return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(path))

    files = sorted(_files_under(folder, say), key=in_counting_order)
    if sets := [file.parent for file in files if file.name == "input_0.pb"]:
        return sets
    few_documents = sum(file.suffix.lower() in _DOCUMENTS for file in files) <= len(files) / 2
    strays = [file for file in files if _is_stray(file, few_documents)]
    if strays:
        more = f" and {len(strays) - _MOST_NAMED} more" if strays[_MOST_NAMED:] else ""
        names = ", ".join(f"'{file}'" for file in strays[:_MOST_NAMED])
        say(f"Passed over what is not data: {names}{more}.")
    if len(strays) == len(files):
        raise InputError(f"the folder '{folder}' has no files to run on")
    passed_over = set(strays)
    return [file for file in files if file not in passed_over]


def _files_under(root: Path, say: Say) -> Iterator[Path]:
    """Yield a folder's files, following links.

    A broken link or a locked folder is listed, so that reading it fails.
    """
    top = Path(os.path.realpath(root))
    entered: set[Path] = set()
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            yield folder
            continue
        for entry in entries:
            path = folder / entry.name
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if not os.path.isdir(path):
                yield path
                continue
            real = Path(os.path.realpath(path))
            overlaps = entry.is_symlink() and (real.is_relative_to(top) or top.is_relative_to(real))
            if overlaps or real in entered:
                say(f"Passed over '{path}', which leads to files that are listed already.")
            else:
                entered.add(real)
                pending.append(path)


def _is_stray(file: Path, few_documents: bool) -> bool:
    """Return whether a file is a README, a pipe, or notes among files of another kind."""
    if re.fullmatch(_NOT_DATA, file.name, re.IGNORECASE):
        return True
    if not os.path.isfile(file):
        return os.path.exists(file) and not os.path.isdir(file)
    if not few_documents or file.suffix.lower() not in _DOCUMENTS or not os.access(file, os.R_OK):
        return False
    with file.open("rb") as stream:
        start = stream.read(_SAMPLED_BYTES)
    return is_prose(start.decode(encoding_of(start), errors="ignore"))
