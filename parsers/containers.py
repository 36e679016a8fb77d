"""Reads the models that come packed: in a ZIP or tar archive, a compressed or .litertlm file.

A MediaPipe .task bundle is a ZIP, which may hold further bundles. A container is treated as a
folder, so `bundle.task/detector.tflite` names one of its models. Nothing is written to disk. A
member that is stored as it is gets read in place, and a compressed one is unpacked into memory
when it is first needed.
"""

import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, NamedTuple

from ..runtime.network import ModelError, check_limit
from ..runtime.network.errors import UnreadableError
from .flatbuffer import DamageError, FlatTable, check_span
from .magic import (
    BUNDLE_SUFFIXES,
    COMPRESSIONS,
    CONTAINER_SUFFIXES,
    HEAD_BYTES,
    MODEL_SUFFIXES,
    container_kind,
    head_of,
    is_flatbuffer_model,
)
from .stored import BufferedBytes, InMemory, Stored, StoredReader

_PIECE = 1 << 20
_MOST_MEMBERS, _MOST_NESTING, _MOST_LISTED = 100_000, 4, 20
_ONNX_START = b"\x08"  # This is the tag of a model's first field, its IR version.
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
_ZIP_ENCRYPTED = 1
# These are the offset of a .litertlm file's header, and the types of its sections.
_LITERTLM_HEADER = 32
_MODEL_SECTION, _TOKENIZER_SECTION, _WEIGHTS_SECTION = 3, 6, 7
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, struct.error, DamageError),
    *(EOFError, NotImplementedError, OSError, OverflowError, ValueError),
)


class _Member(NamedTuple):
    name: str
    is_model: bool
    # This takes the name that the opened file is to have.
    open: Callable[[str], Stored]


class PackedFiles:
    """These are a container's members by name. Those of an inner bundle lie below its name."""

    def __init__(self, path: Path, stored: Stored) -> None:
        self._path, self._unpacked, self._count = path, 0, 0
        self._opened: dict[str, Stored] = {}
        with self._reading():
            self._members = {member.name: member for member in self._list(stored, "", 0)}
        self.models = [name for name, member in self._members.items() if member.is_model]

    def choose(self, name: str) -> str:
        """Return the model that has this name or lies below it. It must be the only one."""
        found = [one for one in self.models if not name or f"{one}/".startswith(f"{name}/")]
        if len(found) == 1:
            return found[0]
        if not self.models:
            inner = [one for one in self._members if one.lower().endswith(CONTAINER_SUFFIXES)]
            remedy = "If it is a checkpoint, export it to ONNX"
            raise UnreadableError(
                f"'{self._path}' is an archive with no TFLite or ONNX model in it. "
                + (f"Unpack it to get at '{inner[0]}'" if inner else remedy)
            )
        choices = found or self.models
        listed = ", ".join(f"'{one}'" for one in choices[:_MOST_LISTED])
        listed += ", ..." * (len(choices) > _MOST_LISTED)
        cause = f"holds {len(found)} models:" if found else f"has no model '{name}'. It has"
        raise ModelError(
            f"'{self._path}' {cause} {listed}. Name one after the file's path, as in "
            f"'{self._path.name}/{choices[0]}'"
        )

    def open(self, member: str, name: str) -> Stored | None:
        """Return a member as the file `name`, or None if there is no such member."""
        member = posixpath.normpath(member)
        if member in self._members and member not in self._opened:
            with self._reading():
                self._opened[member] = self._members[member].open(name)
        return self._opened.get(member)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise ModelError(f"'{self._path}' is a damaged archive: {error}") from None

    def _list(self, stored: Stored, folder: str, depth: int) -> Iterator[_Member]:
        if depth > _MOST_NESTING:
            raise ModelError(f"'{self._path}' has archives more than {_MOST_NESTING} deep")
        match container_kind(head_of(stored)):
            case str(compression) if compression in COMPRESSIONS:
                members = self._compressed_members(compression, stored, depth)
            case "litertlm":
                members = self._litertlm_members(stored)
            case "tar":
                members = _tar_members(stored)
            case "zip":
                members = self._zip_members(stored)
            case _:
                return
        for member in members:
            self._count += 1
            if self._count > _MOST_MEMBERS:
                raise ModelError(f"'{self._path}' has more than {_MOST_MEMBERS:,} files in it")
            name = posixpath.join(folder, _relative(member.name))
            if posixpath.basename(name).startswith("._"):  # macOS adds one for each file.
                continue
            if name.lower().endswith(BUNDLE_SUFFIXES):
                bundle = member.open(name)
                self._count_unpacked(bundle.size)  # Entries may overlap, and each is read whole.
                yield from self._list(bundle, name, depth + 1)
            else:
                yield member._replace(name=name)

    def _count_unpacked(self, size: int) -> None:
        check_limit("unpacked_bytes", self._unpacked + size, f"unpacking '{self._path}'")
        self._unpacked += size

    def _unpack(self, read: Callable[[int], bytes]) -> InMemory:
        data = bytearray()
        while piece := read(_PIECE):
            self._count_unpacked(len(piece))
            data += piece
        return InMemory(memoryview(data).toreadonly())

    def _compressed_members(
        self, compression: str, stored: Stored, depth: int
    ) -> Iterator[_Member]:
        def unpack(name: str = "") -> InMemory:
            with _decompressing(compression, stored) as file:
                return self._unpack(file.read)

        with _decompressing(compression, stored) as file:
            head = file.read(HEAD_BYTES)
        if container_kind(head):
            yield from self._list(unpack(), "", depth + 1)
        elif is_flatbuffer_model(head) or head.startswith(_ONNX_START):
            yield _Member(self._path.stem, True, unpack)

    def _zip_members(self, stored: Stored) -> Iterator[_Member]:
        archive = zipfile.ZipFile(StoredReader(stored))

        def stream(entry: zipfile.ZipInfo) -> IO[bytes]:
            # The other methods unpack all at once, whatever size the entry claims.
            is_known = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if entry.flag_bits & _ZIP_ENCRYPTED or not is_known:
                raise ModelError(
                    f"'{entry.filename}' in '{self._path}' is encrypted, or compressed by another "
                    "method than deflate; unpack it first"
                )
            return archive.open(entry)

        def open_entry(entry: zipfile.ZipInfo, name: str) -> Stored:
            file = stream(entry)
            if entry.compress_type == zipfile.ZIP_DEFLATED:
                needed = self._unpacked + entry.file_size
                check_limit("unpacked_bytes", needed, f"unpacking '{self._path}'")
                return self._unpack(file.read)
            while file.read(_PIECE):  # Reaching the end checks the entry's CRC.
                pass
            header = stored.copy(entry.header_offset, _ZIP_LOCAL_HEADER.size)
            start = entry.header_offset + len(header) + sum(_ZIP_LOCAL_HEADER.unpack(header.data))
            return _part(stored, start, entry.file_size, name)

        for entry in archive.infolist():
            if not entry.filename.endswith("/"):
                is_model = _is_model(entry.filename, partial(stream, entry))
                yield _Member(entry.filename, is_model, partial(open_entry, entry))

    def _litertlm_members(self, stored: Stored) -> Iterator[_Member]:
        """Yield the sections that nncli can use. They have no names, so their roles name them."""
        data = BufferedBytes(stored)
        if (version := int.from_bytes(data[8:12], "little")) != 1:
            raise ModelError(f"'{self._path}' is of version {version} of .litertlm; nncli reads 1")
        sections, taken = FlatTable(data, _LITERTLM_HEADER).table(1), set[str]()
        for number, section in enumerate(sections.tables(0) if sections else ()):
            start, end = section.integer(1, "Q"), section.integer(2, "Q")
            kind, contents = section.integer(3, "B"), partial(_part, stored, start, end - start)
            if kind == _TOKENIZER_SECTION:
                yield _Member("tokenizer.json", False, partial(self._tokenizer, contents))
            elif kind in (_MODEL_SECTION, _WEIGHTS_SECTION):
                name = _role(section) + (".tflite" if kind == _MODEL_SECTION else ".tflite_weights")
                name = f"{number}_{name}" if name in taken else name
                taken.add(name)
                yield _Member(name, kind == _MODEL_SECTION, contents)

    def _tokenizer(self, contents: Callable[[str], Stored], name: str) -> InMemory:
        """Unpack a tokenizer's section, which is its size in 8 bytes and then a zlib stream."""
        stream, pending = zlib.decompressobj(), [contents(name).whole()[8:]]
        return self._unpack(
            lambda size: stream.decompress(
                pending.pop() if pending else stream.unconsumed_tail, size
            )
        )


@contextmanager
def _decompressing(compression: str, stored: Stored) -> Iterator[IO[bytes]]:
    module = import_module(compression)  # Some builds of Python lack bz2 or lzma.
    try:
        with module.open(StoredReader(stored)) as file:
            yield file
    except getattr(module, "LZMAError", ()) as error:
        raise DamageError(error) from None


def _tar_members(stored: Stored) -> Iterator[_Member]:
    with tarfile.open(fileobj=StoredReader(stored), mode="r:") as archive:
        for entry in archive:
            if entry.isreg() and not entry.issparse():
                contents = partial(_part, stored, entry.offset_data, entry.size)
                is_model = _is_model(entry.name, partial(StoredReader, contents(entry.name)))
                yield _Member(entry.name, is_model, contents)


def _relative(name: str) -> str:
    """Return where a member would be unpacked. Some tools on Windows write backslashes."""
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


def _is_model(name: str, stream: Callable[[], IO[bytes] | StoredReader]) -> bool:
    """Judge a member by its suffix, or by its head if the suffix says nothing."""
    suffix = posixpath.splitext(name)[1].lower()
    if suffix[1:].isalpha() and suffix != ".bin":
        return suffix in MODEL_SUFFIXES
    return is_flatbuffer_model(stream().read(HEAD_BYTES))


def _part(stored: Stored, start: int, size: int, name: str) -> Stored:
    if size < 0:
        raise DamageError("a part of it ends before it starts")
    check_span(BufferedBytes(stored), start, size)
    return stored.part(name, start, size)


def _role(section: FlatTable) -> str:
    """Return what a section's model is for, such as "prefill_decode" or "embedder"."""
    for item in section.tables(0):
        if item.text(0) == "model_type" and (value := item.table(2)):
            return value.text(0).lower().removeprefix("tf_lite_")
    return "model"
