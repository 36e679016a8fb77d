"""Check a request's parameters, so that each one is obeyed or refused, and none is ignored."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import from_json

from .call import ApiCall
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
            # Of the errors for each type that a value might have had, the deepest says most.
            errors = error.errors()
            first = max(
                (x for x in errors if x["loc"][:1] == errors[0]["loc"][:1]),
                key=lambda x: len(x["loc"]),
            )
        path = first["loc"]
        param = str(path[0]) if path else None
        if first["type"] == "extra_forbidden":
            message = f"this server does not support '{path[-1]}'" + f" in '{param}'" * bool(
                path[1:]
            )
            raise RequestError(400, message, param, "unsupported_parameter")
        if first["type"] == "missing":
            message = f"'{path[-1]}' is missing" + f" in '{param}'" * bool(path[1:])
            raise RequestError(400, message, param, "missing_required_parameter")
        raise RequestError(400, f"'{param}' is not valid: {first['msg']}", param, "invalid_value")


def parsed_json(text: bytes) -> Any:
    try:
        return from_json(text.removeprefix(b"\xef\xbb\xbf"), cache_strings=False)
    except ValueError as error:
        raise RequestError(400, f"the body is not valid JSON: {error}") from None
