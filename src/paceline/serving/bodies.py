"""Parse a request's JSON body, and reject an invalid one with the name of the field at fault."""

import json
import math
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic
from pydantic import Field

from paceline.errors import shorten, suggest

MAX_TOKENS = 10_000
MAX_DEPTH = 32
MAX_CONTAINERS = 200_000
MAX_REPLY_VALUES = 400_000

B = TypeVar("B", bound="Body")


@dataclass(frozen=True)
class Limits:
    """These are the maximum sizes that the server accepts in one request."""

    rows: int
    body_bytes: int
    text_characters: int = 100_000


class RequestError(Exception):
    """The request has an error that the client can fix. `field` is a path such as `rows[2].price`."""

    def __init__(self, field: str | None, cause: str, status: int = 422, **extra_fields: Any) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.field, self.status = field, status
        self.reply = {"error": str(self), "field": field, **extra_fields}


class Body(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, extra="forbid")


class RowsBody(Body):
    rows: list[dict[str, Any]]


class AskedRows(RowsBody):
    top_k: int | None = Field(None, ge=1, description="Add each head's K likeliest labels.")
    min_confidence: float | None = Field(None, ge=0, le=1, description="Predict null below this confidence.")
    explain: bool = Field(False, description="Add the columns, sentences and words that weighed most.")
    probabilities: bool = Field(False, description="Add the probability of each class.")
    interval: float | None = Field(None, gt=0, lt=1, description="Add each number's interval at this level.")
    check: bool = Field(
        False, description="For one row: add `warnings`, or name every wrong field in `errors`."
    )


class Prompt(Body):
    prompt: str = Field("", description="The text to go on from.")
    tokens: int = Field(100, ge=0, le=MAX_TOKENS, description="Tokens to write.")
    temperature: float = Field(1.0, ge=0, description="Lower is safer; 0 takes the likeliest token.")
    top_k: int | None = Field(None, ge=1, description="Draw from the K likeliest tokens.")
    top_p: float = Field(1.0, gt=0, le=1, description="Draw from the likeliest tokens that add up to P.")
    seed: int | None = Field(None, ge=0, description="Makes the text repeatable.")
    stream: bool = Field(
        False, description="Answer in JSON Lines as the text is written. The last is `done`."
    )


class HistoryBody(Body):
    history: list[dict[str, Any]] | str = Field(description="The series so far: rows, or a CSV file's text.")
    future: list[dict[str, Any]] | str | None = Field(None, description="The known-ahead columns, likewise.")
    interval: float | None = Field(None, gt=0, lt=1, description="Add an interval at this level.")
    charts: bool = Field(False, description="Add the first series' plots, as SVG paths.")


def parse(content: bytes | bytearray, body_type: type[B], limits: Limits) -> B:
    """Parse and validate a JSON body, and raise `RequestError` if it is invalid or over a limit."""
    # Three bytes of "[]," parse into sixty, so brackets are counted first, even those inside strings.
    if content.count(b"[") + content.count(b"{") > max(MAX_CONTAINERS, 10 * limits.rows):
        raise RequestError(None, "The body has too many lists and objects. Send less at a time.", 413)
    try:
        value = json.loads(content, parse_float=_parse_float, parse_constant=_parse_constant)
    except (ValueError, RecursionError) as error:
        raise RequestError(None, f"The body is not JSON ({shorten(str(error), 100)}). Fix it.", 400) from None
    if not isinstance(value, dict):
        first = next(iter(body_type.model_fields))
        example = '{"prompt": "..."}' if first == "prompt" else f'{{"{first}": [{{...}}]}}'
        raise RequestError(None, f"The body is not a JSON object. Send one such as {example}.")
    if _is_nested_too_deeply(value):
        raise RequestError(None, f"The body is nested more than {MAX_DEPTH} deep. Flatten it.")
    if isinstance(rows := value.get("rows"), list) and len(rows) > limits.rows:
        raise RequestError(
            "rows", f"there are {len(rows):,}, and the limit is {limits.rows:,}. Send fewer at a time.", 413
        )
    try:
        return body_type.model_validate(value)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
    # The name of a union's alternative, such as list[...], follows the field's.
    parts = [part for i, part in enumerate(detail["loc"]) if not i or isinstance(part, int)]
    field = "".join(f"[{part}]" if isinstance(part, int) else shorten(part) for part in parts)
    if detail["type"] == "extra_forbidden":
        raise RequestError(field, f"there is no such field. {suggest(field, body_type.model_fields)}")
    cause = detail["msg"].replace("Input", "it").replace("Field required", "it is missing. Add it")
    raise RequestError(field or None, cause.replace("dictionary", "object") + ".")


def _parse_float(literal: str) -> float | str:
    """Parse a float, but keep one that overflows as text, which a number column then rejects by name.

    A reply repeats the request's rows, and JSON has no infinity.
    """
    return number if math.isfinite(number := float(literal)) else literal


def _parse_constant(name: str) -> str | None:
    """Parse NaN as a missing value, and keep an infinity as text."""
    return None if name == "NaN" else name  # Python's json writes a DataFrame's missing cell as NaN.


def _is_nested_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (
            item
            for container in level
            for item in (container.values() if isinstance(container, dict) else container)
        )
        if not (level := [item for item in children if isinstance(item, dict | list)]):
            return False
    return True
