"""Registers the converters, which are the functions that convert ONNX operators into layers.

A converter's signature is its declaration: positional parameters are inputs, and keyword-only ones
are attributes. The checks are derived from it, so an attribute that no converter reads is refused
and never dropped in silence.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np

from ...runtime.network import Array, Builder, LayerError, Tensor, require
from ..unsupported import UnsupportedFormError

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

MICROSOFT, ML = "com.microsoft::", "ai.onnx.ml::"
# These are hints from before opset 7, which never changed the result of an inference.
_IGNORED_ATTRIBUTES = ("broadcast", "consumed_inputs", "is_test", "output_sequence")


def covered(condition: object, what: str) -> None:
    """Refuse a valid form of an operator, which `what` describes, unless the condition holds."""
    if not condition:
        raise UnsupportedFormError(f"nncli does not cover {what}")


# Python 3.11's cached_property takes a lock, which a fork could leave held.
_signature = cache(inspect.signature)


@dataclass(frozen=True, eq=False)
class Converter:
    """A converter checks a node against its function's signature, and calls the function."""

    function: Callable[..., Any]
    # It takes the keywords of these functions as `**attributes`.
    shares: tuple[Callable[..., Any], ...]
    ignores: tuple[str, ...]

    def __call__(
        self,
        net: Builder,
        inputs: Sequence[Tensor | None],
        attributes: Mapping[str, Any],
        outputs: int,
    ) -> list[Tensor | None]:
        keywords = self._keywords(attributes)
        if "outputs" in _signature(self.function).parameters:
            keywords["outputs"] = outputs
        result = self.function(net, *self._arguments(list(inputs)), **keywords)
        return [result] if isinstance(result, Tensor) else list(result)

    def _arguments(self, inputs: list[Tensor | None]) -> list[Tensor | None]:
        while inputs and inputs[-1] is None:
            inputs.pop()
        required, rest_is_required = _inputs(self.function)
        if rest_is_required is None:
            covered(len(inputs) <= len(required), f"it with more than {len(required)} inputs")
        inputs += [None] * (len(required) - len(inputs))
        for index, tensor in enumerate(inputs):
            if tensor is None and (required[index] if index < len(required) else rest_is_required):
                raise LayerError(f"its input {index} is missing")
        return inputs

    def _keywords(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        parameters, keywords = _attributes(*self.shares, self.function), {}
        for name, value in attributes.items():
            if name not in _IGNORED_ATTRIBUTES and name not in self.ignores:
                keyword = _snake_case(name)
                covered(keyword in parameters, f"its attribute '{name}'")
                typed = _has_type(value, parameters[keyword].annotation)
                require(typed, f"its attribute '{name}' has the wrong type")
                keywords[keyword] = value
        for name in _required_attributes(*self.shares, self.function):
            require(name in keywords, f"its attribute '{name}' is missing")
        return keywords


@cache
def _inputs(function: Callable[..., Any]) -> tuple[list[bool], bool | None]:
    """Return whether each named input is required, and whether `*inputs` are, if it has those."""
    parameters = list(_signature(function).parameters.values())[1:]
    named = [p.annotation is Tensor for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    rest = (p.annotation is Tensor for p in parameters if p.kind is p.VAR_POSITIONAL)
    return named, next(rest, None)


@cache
def _attributes(*functions: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = (p for function in functions for p in _signature(function).parameters.values())
    return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "outputs"}


@cache
def _required_attributes(*functions: Callable[..., Any]) -> list[str]:
    return [name for name, p in _attributes(*functions).items() if p.default is p.empty]


def _has_type(value: Any, annotation: Any) -> bool:
    # A list attribute's items are all of one type.
    item: type | None = type(value[0]) if isinstance(value, list) and value else None
    kind: type = type(value)
    return _is_of_type(kind, item, annotation)


@cache
def _is_of_type(kind: type, item: type | None, annotation: Any) -> bool:
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return kind is not NoneType and any(_is_of_type(kind, item, part) for part in parts)
    if origin is Sequence:
        return kind is list and (item is None or _is_of_type(item, None, parts[0]))
    if annotation == Array:
        return issubclass(kind, np.ndarray)
    return issubclass(kind, (int, float) if origin is float else origin)


def present(x: Tensor | None) -> Tensor | None:
    """Return None for an empty tensor too, which some operators take to mean omitted."""
    return None if x is None or x.info.shape == (0,) else x


def choice(options: Mapping[Any, T] | type[T], key: object) -> T:
    """Return what an attribute's value stands for, in a table or an enumeration."""
    members: Any = options
    table = options if isinstance(options, Mapping) else {m.value: m for m in members}
    require(key in table, f"{key!r} is none of {', '.join(map(str, table))}")
    return table[key]


# The keys are the name, with "domain::" before it outside the default domain, and then the first
# opset.
CONVERTERS: dict[str, dict[int, Converter]] = {}


def operator(
    *names: str,
    since: int = 1,
    shares: tuple[Callable[..., Any], ...] = (),
    ignores: tuple[str, ...] = (),
) -> Callable[[F], F]:
    """Register `function(net, *inputs, **attributes)`, for the opsets from `since` to the next.

    The attributes are its keyword-only parameters, and those of the functions in `shares`. Their
    names are in snake case, and their types are checked. Any other attribute is refused,
    unless `ignores` declares that it cannot change the result. A test finds unread keywords.
    A keyword `outputs` gets the node's number of outputs.
    The function returns a tensor, or a sequence of them. It may ask for any rank, size or
    value: if only a run can tell, it is called again then, with constants as its inputs.
    """

    def register(function: F) -> F:
        for name in names:
            CONVERTERS.setdefault(name, {})[since] = Converter(function, shares, ignores)
        return function

    return register


def find_converter(name: str, opset: int) -> Converter | None:
    versions, latest = CONVERTERS.get(name, {}), 0
    for since in versions:
        if latest < since <= opset:
            latest = since
    return versions.get(latest)


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
