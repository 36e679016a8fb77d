"""Registers the converters, which are the functions that convert TFLite operators into layers.

A converter's signature is its declaration: positional parameters are inputs, and keyword-only ones
are options. The checks are derived from it.
"""

from collections.abc import Callable, Sequence
from inspect import CO_VARARGS
from typing import Any, TypeAlias, TypeVar

from ....runtime.network import Tensor, require
from ..operation import Operation
from ..options import builtin_options, check_custom_options, custom_options, flex_attributes
from ..schema import OperatorEntry

F = TypeVar("F", bound=Callable[..., Tensor | Sequence[Tensor]])
OperatorConverter: TypeAlias = Callable[[Operation, list[Tensor | None]], list[Tensor]]
_OptionsReader: TypeAlias = Callable[[OperatorEntry], dict[str, Any]]

BUILTINS: dict[str, OperatorConverter] = {}
CUSTOM_OPERATORS: dict[str, OperatorConverter] = {}


def builtin(*names: str) -> Callable[[F], F]:
    """Register `function(op, *inputs, **options)`, which returns the output or a list of them.

    An input with a default may be omitted. The keyword-only parameters are named as the fields
    of the operator's options; any other option that is set is refused. The results
    are converted to the types that the file declares.
    """
    return _registrar(BUILTINS, names)


def custom(*names: str) -> Callable[[F], F]:
    """Register a custom operator as `builtin` does. Its options are those of its flexbuffer."""
    return _registrar(CUSTOM_OPERATORS, names, custom_options)


def flex(*names: str) -> Callable[[F], F]:
    """Register a TensorFlow operator, by its name there. Its options are its node's attributes."""
    return _registrar(CUSTOM_OPERATORS, tuple(f"Flex{name}" for name in names), flex_attributes)


def _registrar(
    table: dict[str, OperatorConverter], names: tuple[str, ...], read: _OptionsReader | None = None
) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(names, _converter(function, read)))
        return function

    return register


def _converter(function: Callable[..., Any], read: _OptionsReader | None) -> OperatorConverter:
    code = function.__code__
    positions = code.co_varnames[1 : code.co_argcount]
    keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    needed = len(positions) - len(function.__defaults__ or ())
    variadic = bool(code.co_flags & CO_VARARGS)
    defaults = function.__kwdefaults__ or {}

    def convert(op: Operation, inputs: list[Tensor | None]) -> list[Tensor]:
        require(variadic or len(inputs) <= len(positions), f"it has {len(inputs)} inputs")
        for name, tensor in zip(positions[:needed], inputs + [None] * needed, strict=False):
            require(tensor, f"its input '{name}' is missing")
        entry = op.entry
        given = read(entry) if read else builtin_options(entry, keywords)
        check_custom_options(given, keywords)
        for name in keywords:
            require(name in given or name in defaults, f"its option '{name}' is missing")
        results = function(op, *inputs, **{name: given[name] for name in keywords if name in given})
        return [results] if isinstance(results, Tensor) else list(results)

    return convert


def whole_numbers(*options: object) -> list[int]:
    """Return a custom operator's options as integers. A flexbuffer may hold values of any type."""
    numbers = [x for x in options if isinstance(x, int | float) and abs(x) < 2**31]
    require(len(numbers) == len(options), "an option is no number, or too large")
    return list(map(int, numbers))


def present(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    """Return the inputs, and refuse the operator if any is omitted."""
    require(all(tensors), "an input is missing")
    return [tensor for tensor in tensors if tensor]
