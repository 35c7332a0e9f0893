"""What the model answers. All of this runs in the server's one working thread."""

import math
from collections import defaultdict
from typing import Any

from paceline.data.read.table import Chunk, Part, Table
from paceline.errors import PacelineError
from paceline.language.trained import LanguageModel
from paceline.rows.trained import Asked, RowModel
from paceline.serving.bodies import MAX_TOKENS, AskedRows, Body, Prompt, Refusal, Rows
from paceline.serving.cells import Columns, as_table, read_cells, refusal_of

Answer = dict[str, Any] | Exception


def answer_rows(model: RowModel, bodies: list[AskedRows]) -> list[Answer]:
    """Requests that ask for the same columns go through the model together, and each fails alone."""
    answers: dict[int, Answer] = {}
    groups: dict[Asked, dict[int, Columns]] = defaultdict(dict)
    for i, body in enumerate(bodies):
        try:
            asked = Asked(body.top_k, body.min_confidence, body.explain)
            if asked.explain:
                _require_explanations(model, asked)
            cells = read_cells(body.rows, model._layout, model._config.data)
            groups[asked][i] = cells
        except Exception as error:
            answers[i] = error
    for asked, group in groups.items():
        answers |= _together(model, asked, group, bodies)
    return [answers[i] for i in range(len(bodies))]


def answer_text(model: LanguageModel, bodies: list[Body]) -> list[Answer]:
    answers: list[Answer] = []
    for body in bodies:
        try:
            answers.append(_generated(model, body) if isinstance(body, Prompt) else _scored(model, body))
        except Exception as error:
            answers.append(error)
    return answers


def _require_explanations(model: RowModel, asked: Asked) -> None:
    try:
        model._added_columns(asked)
    except PacelineError as error:
        raise Refusal("explain", str(error)) from None


def _together(
    model: RowModel, asked: Asked, group: dict[int, Columns], bodies: list[AskedRows]
) -> dict[int, Answer]:
    try:
        results = iter(_predicted(model, asked, list(group.values())))
    except Exception as error:
        if len(group) == 1:
            return dict.fromkeys(group, error)
        return {i: _together(model, asked, {i: cells}, bodies)[i] for i, cells in group.items()}
    answers: dict[int, Answer] = {}
    for i in group:
        own = [(row, next(results)) for row in bodies[i].rows]
        faults = [(at, result) for at, (_, result) in enumerate(own) if isinstance(result, str)]
        if faults:
            answers[i] = refusal_of(faults[0][1], faults[0][0], list(model._layout.inputs))
        else:
            answers[i] = {"predictions": [row | added for row, added in own if isinstance(added, dict)]}
    return answers


def _predicted(model: RowModel, asked: Asked, parts: list[Columns]) -> list[dict[str, Any] | str]:
    """For each row, the columns to add or why it is unusable."""
    rows = as_table(parts, model._layout)
    part = Part("request", rows.column_names, "", lambda: iter([Chunk(rows, lambda row: "")]))
    results: list[dict[str, Any] | str] = []
    for piece, columns in model._predictions(
        Table(part.name, [part], folder="", fingerprint=str), asked, opens_files=False
    ):
        for row, values in enumerate(zip(*columns.values(), strict=True)):
            results.append(piece.faults.get(row) or dict(zip(columns, map(_finite, values), strict=True)))
    return results


def _scored(model: LanguageModel, body: Body) -> dict[str, Any]:
    assert isinstance(body, Rows)
    texts, room = [], MAX_TOKENS
    for i, row in enumerate(body.rows):
        if not isinstance(text := row.get("text"), str):
            raise Refusal(f"rows[{i}].text", "a language model reads this field, as a string. Send one.")
        room -= _count_tokens(model, text, f"rows[{i}].text", room)
        texts.append(text)
    tokens = ({"row": i} | token for i, text in enumerate(texts) if text for token in model.predict(text))
    return {"predictions": [{name: _finite(value) for name, value in token.items()} for token in tokens]}


def _generated(model: LanguageModel, body: Prompt) -> dict[str, Any]:
    _count_tokens(model, body.prompt, "prompt", MAX_TOKENS)
    return {"prompt": body.prompt, "text": model.generate(**body.model_dump())}


def _count_tokens(model: LanguageModel, text: str, field: str, room: int) -> int:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise Refusal(field, "it holds half of a surrogate pair. Send valid Unicode.") from None
    if size > 100 * room or (count := len(model._tokenizer.encode(text))) > room:
        raise Refusal(
            field, f"with it the request has more than {MAX_TOKENS:,} tokens. Send less at a time.", 413
        )
    return count


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
