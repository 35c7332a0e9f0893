"""Converts the tasks of a Label Studio JSON export to plain rows."""

from collections.abc import Sequence
from typing import Any

from paceline.data.cells.labels import join_labels


def flatten_task(row: Any, expected: Sequence[str]) -> Any:
    """Flatten a Label Studio task to its data and a column for each task-level label.

    Any other row is returned unchanged.
    """
    match row:
        case {"data": dict(data), "annotations": [] | [{"result": _}, *_]}:
            answers = next(filter(None, map(_extract_answers, row["annotations"])), {})
            if "annotations" in expected:  # the export's own names work for those who ask for them
                answers = {"annotations": next(iter(answers.values()), None)}
            data = {f"data.{key}" if f"data.{key}" in expected else key: value for key, value in data.items()}
            return {"id": row.get("id")} | data | answers
    return row


def _extract_answers(annotation: Any) -> dict[str, Any]:
    """Return an annotation's task-level labels by question name, or none if it was cancelled."""
    answers = {}
    match annotation:
        case {"result": list(results)} if not annotation.get("was_cancelled"):
            for result in results:
                match result:  # a span or a region has more in its value, and no head predicts one
                    case {"from_name": str(name), "value": dict(value)} if len(value) == 1:
                        (answer,) = value.values()
                        answers[name] = (
                            join_labels(list(map(str, answer))) if isinstance(answer, list) else answer
                        )
    return answers
