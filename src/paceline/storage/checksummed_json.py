"""Encodes JSON files that hold their own checksum, so that corruption cannot pass for another value."""

import hashlib
import json
from typing import Any


def encode_checksummed(content: dict[str, Any], key: str = "seal") -> bytes:
    """Return the content as JSON, with its SHA-256 checksum added under `key`."""
    checksum = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return json.dumps({**content, key: checksum}, indent=1).encode()


def decode_checksummed(file: bytes, key: str = "seal") -> tuple[dict[str, Any], bool]:
    """Return as much of a file's content as can be parsed, and whether its checksum matches."""
    try:
        content = json.loads(file)
        content.pop(key, None)
        return content, encode_checksummed(content, key) == file
    except (ValueError, AttributeError, TypeError):
        return {}, False
