"""Strict checking of what users write in recipes, with errors that name the key and suggest a spelling."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from inspect import Parameter
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from .errors import LowlightError, unknown


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _spelling(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(given, dict) and cls.model_config["extra"] == "forbid":
            for key in given:
                if key not in known:
                    raise ValueError(unknown("key", key, known))
        return given

    @classmethod
    def parse(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
            raise LowlightError(f"{place}: {_reason(error)}" if place else _reason(error)) from None


def _reason(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    if first["type"] == "missing":
        return "is missing"
    wanted = "a mapping" if first["type"] == "model_type" else first["msg"].removeprefix("Input should be ")
    return f"expected {wanted}, not {first['input']!r:.60}"


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True))


def checked_options(
    options: Mapping[str, Any], parameters: Mapping[str, Parameter], other_keys: Iterable[str] = ()
) -> dict[str, Any]:
    """`options` for a constructor with these `parameters`. `other_keys` are offered as spellings too."""
    for name, parameter in parameters.items():
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if parameter.default is parameter.empty and not variadic and name not in options:
            raise LowlightError(f"needs the option {name!r}")
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    checked = dict(options)
    for key, value in options.items():
        if key not in parameters and not takes_any:
            raise LowlightError(unknown("key", key, [*parameters, *other_keys]))
        if key in parameters and parameters[key].annotation is not Parameter.empty:
            checked[key] = checked_value(key, value, parameters[key].annotation)
    return checked


def checked_value(key: str, value: Any, annotation: Any) -> Any:
    try:
        # As JSON, a list may stand for a tuple, while "3" is still no number.
        return _adapter(annotation).validate_json(json.dumps(value))
    except ValidationError as error:
        raise LowlightError(f"{key}: {_reason(error)}") from None
