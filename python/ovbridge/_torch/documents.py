"""Writes the JSON documents of the host protocol."""

import json

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def to_document(value: object) -> bytes:
    """Names from the model may hold any text, even what UTF-8 cannot."""
    return _encode(value).encode(errors="replace")
