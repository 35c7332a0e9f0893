"""Encodes JSON files that hold their own checksum, so that corruption cannot pass for another value."""

import hashlib
import json
from typing import Any


def hash_json(value: Any) -> str:
    """Return the SHA-256 of a value's JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def encode_checksummed(content: dict[str, Any], key: str = "seal") -> bytes:
    """Return the content as JSON, with its SHA-256 checksum added under `key`."""
    return json.dumps({**content, key: hash_json(content)}, indent=1).encode()


def decode_checksummed(file: bytes, key: str = "seal") -> tuple[dict[str, Any], bool]:
    """Return as much of a file's content as can be parsed, and whether its checksum matches."""
    try:
        content = json.loads(file)
        content.pop(key, None)
        return content, encode_checksummed(content, key) == file
    except (ValueError, AttributeError, TypeError):
        return {}, False
