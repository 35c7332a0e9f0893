"""JSON files that hold their own hash, so that damage cannot pass for another number."""

import hashlib
import json
from typing import Any


def sealed(content: dict[str, Any], key: str = "seal") -> bytes:
    seal = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    return json.dumps({**content, key: seal}, indent=1).encode()


def unsealed(file: bytes, key: str = "seal") -> tuple[dict[str, Any], bool]:
    """As much of the content as can be read, and whether it is whole."""
    try:
        content = json.loads(file)
        content.pop(key, None)
        return content, sealed(content, key) == file
    except (ValueError, AttributeError, TypeError):
        return {}, False
