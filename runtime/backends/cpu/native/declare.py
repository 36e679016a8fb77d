"""Generates the C++ declarations of the structs, enums and constants that Python declares.

The build runs it as `declare.py OUTPUT_FOLDER BYTE_PRODUCT_SOURCE...`. It parses the source and
imports none of it, since the package needs the extension that has yet to be built. It writes
arguments.h for the kernels, fields.inc for the executor, and kernels.inc for the table of kernels.
arguments/structs.py says how a struct is declared.
"""

import ast
import re
import sys
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

_CPU = Path(__file__).parents[1]
# Each annotation has a C++ type, and a letter by which the executor knows it.
_SIMPLE = {
    "int": ("int64_t", "q"),
    "Int32": ("int32_t", "i"),
    "float": ("float", "f"),
    "Float64": ("double", "d"),
    "bool": ("bool", "?"),
    "View": ("Ref", "r"),
}
_ELEMENTS = {"Any": "void", "np.float32": "float"}


class _Field(NamedTuple):
    name: str
    type: str
    letter: str
    target: str  # This names the struct or enum that the field is, or points at.
    lengths: list[str]


def _constant_name(name: str) -> str:
    return "k" + name.title().replace("_", "")


def _constant(name: str, value: ast.expr) -> str:
    """Return the C++ for a `Final` integer, which may be computed from earlier ones."""
    formula = re.sub(r"\b[A-Z]\w*", lambda found: _constant_name(found[0]), ast.unparse(value))
    return f"constexpr auto {_constant_name(name)} = {formula};"


def _field(name: str, annotation: str, enums: dict[str, ast.ClassDef]) -> _Field:
    kind, lengths = annotation.removesuffix(" | None"), []
    if array := re.fullmatch(r"Annotated\[(?:Sequence\[)+(\w+)\]+, (.*)\]", kind):
        kind = array[1]
        lengths = [n if n.isdigit() else _constant_name(n) for n in array[2].split(", ")]
    if kind in _SIMPLE:
        return _Field(name, *_SIMPLE[kind], "", lengths)
    if pointer := re.fullmatch(r"(Blob|Indirect)\[(.*)\]", kind):
        element = _ELEMENTS.get(pointer[2]) or re.sub(r"np\.(\w+)", r"\1_t", pointer[2])
        return _Field(name, f"const {element}*", pointer[1][0], element, lengths)
    return _Field(name, kind, "e" if kind in enums else "s", kind, lengths)


def _subclasses(statements: list[ast.stmt], base: str) -> dict[str, ast.ClassDef]:
    classes = (one for one in statements if isinstance(one, ast.ClassDef))
    return {one.name: one for one in classes if base in map(ast.unparse, one.bases)}


def _annotated(statements: list[ast.stmt]) -> Iterator[tuple[str, str, ast.expr | None]]:
    for one in statements:
        if isinstance(one, ast.AnnAssign):
            yield ast.unparse(one.target), ast.unparse(one.annotation), one.value


def _statements(folder: Path) -> list[ast.stmt]:
    return [
        one for path in sorted(folder.rglob("*.py")) for one in ast.parse(path.read_bytes()).body
    ]


def _declarations() -> tuple[list[str], list[str]]:
    """Return the lines of arguments.h, and a row of fields.inc for each field."""
    backend = _statements(_CPU)
    enums = _subclasses([*_statements(_CPU.parents[1] / "network" / "layers"), *backend], "Enum")
    for name, one in _subclasses(backend, "Struct").items():
        for field, _, default in _annotated(one.body):
            is_zero = default is None or not ast.literal_eval(default)
            assert is_zero, f"{name}.{field} has a default, but a field that is left out is zero"
    structs = {
        name: [_field(field, annotation, enums) for field, annotation, _ in _annotated(one.body)]
        for name, one in _subclasses(backend, "Struct").items()
    }
    lines = [
        _constant(name, value)
        for name, annotation, value in _annotated(backend)
        if annotation == "Final" and value
    ]
    for name in sorted(
        {f.target for fields in structs.values() for f in fields if f.letter == "e"}
    ):
        members = [
            ast.unparse(one).split(" = ") for one in enums[name].body if isinstance(one, ast.Assign)
        ]
        assert all(value == "auto()" for _, value in members), f"{name} must be numbered by auto()"
        numbered = (f"{member} = {number}" for number, (member, _) in enumerate(members, 1))
        lines.append(f"enum class {name} : int32_t {{ {', '.join(numbered)} }};")
    lines += [f"struct {name};" for name in structs]
    parts = {
        name: [f.target for f in fields if f.letter == "s"] for name, fields in structs.items()
    }
    rows = []
    for name in TopologicalSorter(parts).static_order():
        lines.append(f"struct {name} {{")
        for field, kind, letter, target, lengths in structs[name]:
            lines.append(f"  {kind} {field}{''.join(f'[{length}]' for length in lengths)};")
            outer, inner = (*lengths, "0", "0")[:2]
            rows.append(f"NNCLI_FIELD({name}, {field}, '{letter}', \"{target}\", {outer}, {inner})")
        lines.append("};")
    return lines, rows


def _kernels(byte_products: list[str]) -> Iterator[str]:
    """Yield an entry for each kernel, in the namespace of the instruction set that compiles it."""
    for path in sorted((_CPU / "kernels").glob("*.cpp")):
        space = "NNCLI_ISA" if path.name in byte_products else "NNCLI_BASE"
        for name, args in re.findall(r"(?m)^NNCLI_KERNEL\((\w+), (\w+)\)", path.read_text("utf-8")):
            yield f"NNCLI_ENTRY({space}, {name}, {args})"


def main(folder: str, *byte_products: str) -> None:
    lines, rows = _declarations()
    files = {
        "arguments.h": [
            "#pragma once",
            '#include "kernels/step.h"',
            "namespace nncli {",
            *lines,
            "}",
        ],
        "fields.inc": rows,
        "kernels.inc": list(_kernels(list(byte_products))),
    }
    for name, content in files.items():
        path, text = Path(folder, name), "\n".join([*content, ""])
        # Touching an unchanged header would compile every kernel again.
        if not path.exists() or path.read_text("utf-8") != text:
            path.write_text(text, "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
