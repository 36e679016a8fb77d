"""Check a request's parameters, so that each one is obeyed or refused, and none is ignored."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, from_json

from .._reading import decode
from .call import BODY, ApiCall
from .replies import RequestError

Neutral: TypeAlias = Mapping[str, tuple[object, ...]]


class Parameters(BaseModel):
    """Parameters are an object of OpenAI's API, in which null stands for a missing value."""

    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)
    # No value of these can change a result.
    without_effect: ClassVar[tuple[str, ...]] = ()
    # These are not supported, but for the values that ask for nothing.
    neutral: ClassVar[Neutral] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_idle_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: value
            for key, value in given.items()
            if key not in cls.without_effect and value not in (None, *cls.neutral.get(key, ()))
        }

    @classmethod
    def of_body(cls, call: ApiCall) -> Self:
        if not isinstance(document := parsed_json(call.body), dict):
            raise RequestError(400, "the body must be a JSON object")
        return cls.of(document)

    @classmethod
    def of(cls, given: Mapping[str, Any], is_text: bool = False) -> Self:
        """Check an object. If it `is_text`, as a form's fields are, its numbers are read."""
        try:
            return cls.model_validate(given, strict=not is_text)
        except ValidationError as error:
            raise _refusal(error.errors(), given) from None


def _refusal(errors: list[ErrorDetails], given: Mapping[str, Any]) -> RequestError:
    """Explain what is wrong with the first faulty parameter."""
    # There is an error for each type that a value might have had. The nearest miss says most.
    fault = max(
        (x for x in errors if x["loc"][:1] == errors[0]["loc"][:1]),
        key=lambda x: (len(x["loc"]), not x["type"].endswith("_type")),
    )
    location, is_missing = fault["loc"], fault["type"] == "missing"
    path = (
        _path_to(location[:-1], given) + f".{location[-1]}"
        if is_missing
        else _path_to(location, given)
    )
    param, path = str(location[0]), path.removeprefix(".")
    if fault["type"] == "extra_forbidden":
        message, code = f"this server does not support '{path}'", "unsupported_parameter"
    elif is_missing:
        message, code = f"'{path}' is missing", "missing_required_parameter"
    else:
        message, code = f"'{path}' is not valid: {fault['msg']}", "invalid_value"
    return RequestError(400, message, param, code)


def _path_to(location: Sequence[int | str], value: Any) -> str:
    """Spell an error's location, as .messages[0].role, without the names of a union's types."""
    path = ""
    for step in location:
        if isinstance(value, list) and isinstance(step, int):
            path, value = f"{path}[{step}]", value[step]
        elif isinstance(value, Mapping) and step in value:
            path, value = f"{path}.{step}", value[step]
    return path


def parsed_json(body: bytes) -> Any:
    try:
        return from_json(decode(BODY, body), cache_strings=False)
    except ValueError as error:
        raise RequestError(400, f"the body is not valid JSON: {error}") from None
