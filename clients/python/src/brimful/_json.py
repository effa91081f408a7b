"""JSON for bodies, results and progress."""

from typing import Any

import msgspec

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def _encode_other(value: Any) -> Any:
    if serializer := getattr(value, "__pydantic_serializer__", None):
        return serializer.to_python(value, mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__qualname__} cannot be written as JSON")


encode = msgspec.json.Encoder(enc_hook=_encode_other).encode
decode = msgspec.json.Decoder().decode


def decode_or(data: bytes, otherwise: Any) -> Any:
    try:
        return decode(data)
    except ValueError:
        return otherwise
