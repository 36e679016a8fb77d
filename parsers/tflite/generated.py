"""Gives access to the code that flatc generated from the schema, in the `tflite` package.

The package has a module for each enumeration and table. Using them spares nncli a copy of the
schema, with its many tables of options.
"""

from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

from ...runtime.network import Array
from ..flatbuffer import FlatTable


@cache
def generated_module(name: str) -> Any:
    """Load just one module, since `import tflite` loads 190 and takes longer than a parse."""
    package = find_spec("tflite")
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named 'tflite.{name}'")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def schema_class(name: str) -> Any:
    return getattr(generated_module(name), name)


class GeneratedTable:
    """A generated class reads its fields through this, in place of a `flatbuffers` Table.

    That one needs the whole file in memory. Here a field's offset is its number, plus one so
    that 0 can stand for an absent field, and the generated code only hands it back.
    """

    Pos = 0

    def __init__(self, table: FlatTable) -> None:
        self._table = table

    def Offset(self, vtable_offset: int) -> int:  # noqa: N802
        field = vtable_offset // 2 - 2
        return field + 1 if self._table.place(field) else 0

    def Get(self, kind: Any, offset: int) -> Any:  # noqa: N802
        return self._table.scalar(offset - 1, kind.name).item()

    def VectorLen(self, offset: int) -> int:  # noqa: N802
        return self._table.vector(offset - 1)[1]

    def GetVectorAsNumpy(self, kind: Any, offset: int) -> Array:  # noqa: N802
        return self._table.array(offset - 1, kind.name)

    def String(self, offset: int) -> bytes:  # noqa: N802
        return bytes(self._table.raw(offset - 1))


class Slot(NamedTuple):
    number: int
    default: Any


class BuilderRecorder:
    """A recorder stands in for a flatbuffers Builder, and keeps the arguments of its last call."""

    method = ""
    arguments: tuple[Any, ...] = ()

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *arguments: vars(self).update(method=method, arguments=arguments)


@cache
def table_layout(name: str) -> tuple[int, dict[str, Slot]]:
    """Return the number of a table's fields, and the slot of each that is not deprecated.

    Only the generated functions that write the table know these.
    """
    recorder, functions, slots = BuilderRecorder(), vars(generated_module(name)), {}
    for key, function in functions.items():
        if key.startswith(f"{name}Add"):
            function(recorder, 0)
            slots[key.removeprefix(f"{name}Add")] = Slot(*recorder.arguments[::2])
    functions[f"{name}Start"](recorder)
    return recorder.arguments[0], slots


@cache
def enum_names(enumeration: str) -> dict[int, str]:
    members = vars(schema_class(enumeration)).items()
    return {number: name for name, number in members if not name.startswith("_")}
