"""Describes what a parser is asked to read: the files, the signature and the user's operators.

A network parses its model again for a variant or another signature, so the request keeps the files
open.
"""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from pathlib import Path
from typing import Any, Self

from .files import ModelFiles


class Operators(Mapping[str, Callable[..., Any]]):
    """Operators map names to the user's own `function(*arrays, **attributes)`."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self._functions = dict(functions)
        # These are the operators that the model has asked for.
        self.used: dict[str, Callable[..., Any]] = {}

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self.used.setdefault(name, self._functions[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)


class Request:
    """A request names a model and how to read it. `contents` stand in for the files on disk."""

    def __init__(
        self,
        path: Path,
        signature: str | None = None,
        operators: Mapping[str, Callable[..., Any]] | None = None,
        contents: Mapping[str, bytes] | None = None,
    ) -> None:
        self.path, self.signature = path, signature
        self.operators = Operators(operators or {})
        self.files = ModelFiles(path, contents)

    def for_signature(self, signature: str) -> Self:
        """Ask for another entry point of the same open files, whatever their paths hold by now."""
        request = copy(self)
        request.signature = signature
        return request
