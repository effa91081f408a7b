"""Decodes a body as its handler's annotation asks."""

import dataclasses
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from . import _json

Decoder = Callable[[bytes], Any]


class InvalidBody(Exception):
    """No retry can mend it, so the message becomes a dead letter."""


def decoder_for(function: Callable[..., Any], is_batch: bool) -> Decoder:
    annotation = _annotation_of_first_parameter(function)
    if is_batch:
        annotation = next(iter(typing.get_args(annotation)), Any)
    if annotation is bytes:
        return bytes
    if validator := getattr(annotation, "__pydantic_validator__", None):
        return _pydantic_decoder(validator)
    if dataclasses.is_dataclass(typing.get_origin(annotation) or annotation):
        return _json_decoder(msgspec.json.Decoder(annotation, dec_hook=_decode_field).decode)
    return _json_decoder(_json.decode)


def _annotation_of_first_parameter(function: Callable[..., Any]) -> Any:
    first = next(iter(inspect.signature(function).parameters.values()))
    if first.annotation is first.empty:
        return Any
    # Only this annotation is resolved, since the others may name what is imported only for type checkers.
    holder = types.SimpleNamespace(__annotations__={"body": first.annotation})
    try:
        return typing.get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))["body"]
    except NameError as error:
        remedy = "define or import it at the top level of the handler's module"
        raise TypeError(f"the annotation of `{first.name}` in {function!r} cannot be read: {error}; {remedy}") from None


def _decode_field(kind: type, value: Any) -> Any:
    """A dataclass may have a Pydantic model as a field."""
    if validator := getattr(kind, "__pydantic_validator__", None):
        return validator.validate_python(value)
    raise TypeError(f"a {kind.__qualname__} cannot be read from JSON")


def _json_decoder(decode: Decoder) -> Decoder:
    def decode_body(body: bytes) -> Any:
        try:
            return decode(body.removeprefix(_json.BYTE_ORDER_MARK))
        except msgspec.ValidationError as error:
            raise InvalidBody(error) from None
        except (ValueError, RecursionError) as error:
            raise InvalidBody(f"{error}; to take a body that is not JSON, annotate it as `bytes`") from None

    return decode_body


def _pydantic_decoder(validator: Any) -> Decoder:
    def decode_body(body: bytes) -> Any:
        try:
            return validator.validate_json(body.removeprefix(_json.BYTE_ORDER_MARK))
        except ValueError as error:
            # Pydantic's own text quotes the input, which may be a secret.
            problems = typing.cast(Any, error).errors()
            raise InvalidBody(
                "; ".join(f"{'.'.join(map(str, it['loc'])) or 'the body'}: {it['msg']}" for it in problems)
            ) from None

    return decode_body
