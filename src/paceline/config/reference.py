"""Turn the schema's docstrings into the comments of a config file."""

import ast
import functools
import inspect
import itertools
import json
import textwrap
from typing import Any

from paceline import storage
from paceline.config import yaml_text
from paceline.config.section import Section

WIDTH = 110


@functools.cache
def descriptions(section: type[Section]) -> dict[str, str]:
    """Return the docstring under each field of a section.

    They are parsed here on demand, because pydantic would parse them on every start.
    """
    found = {}
    for owner in reversed(section.__mro__[: section.__mro__.index(Section)]):
        body = ast.parse(inspect.getsource(owner)).body[0].body  # type: ignore[attr-defined]
        for field, text in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
    return found


def to_commented_yaml(section: Section, left_out: tuple[str, ...] = ()) -> str:
    """Return a section as YAML, with each key's description as a comment the first time that it appears."""
    return "\n".join(_format_section(section, 0, left_out, set())) + "\n"


def _format_section(
    section: Section, depth: int, left_out: tuple[str, ...], seen_comments: set[str]
) -> list[str]:
    """Return a section's YAML lines, skipping the comments in `seen_comments` and adding new ones to it."""
    indent = "  " * depth
    lines: list[str] = []
    last_keys = () if depth else _ENGINE_KEYS
    for name in sorted(type(section).model_fields, key=lambda name: (name != "type", name in last_keys)):
        if name in left_out:
            continue
        value = getattr(section, name)
        summary = get_summary(type(value)) if isinstance(value, Section) else ""
        text = descriptions(type(section)).get(name) or summary
        if not depth and lines:
            lines.append("")
        if text not in seen_comments:
            seen_comments.add(text)
            lines += textwrap.wrap(text, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        if isinstance(value, Section):
            lines += [f"{indent}{name}:", *_format_section(value, depth + 1, (), seen_comments)]
        elif isinstance(value, dict) and value and all(isinstance(item, Section) for item in value.values()):
            lines.append(f"{indent}{name}:")
            for column, item in value.items():
                lines.append(f"{indent}  {_format_value(column)}:")
                lines += _format_section(item, depth + 2, (), seen_comments)
        else:
            lines.append(f"{indent}{name}: {_format_value(value)}")
    return lines


_ENGINE_KEYS = ("train", "evaluate", "checkpoint", "log", "machine")


def _format_value(value: Any) -> str:
    """Return a value as one line of YAML."""
    value = storage.redact(value) if isinstance(value, str) and storage.is_database(value) else value
    if isinstance(value, str) and value.isprintable() and value == value.strip():
        text = yaml_text.dump([value])[2:].rstrip("\n")
        return text if "\n" not in text else json.dumps(value, ensure_ascii=False)
    return json.dumps(value, ensure_ascii=False)


def get_summary(section: type[Section]) -> str:
    """Return the first paragraph of a section's docstring as one line."""
    return " ".join((section.__doc__ or "").split("\n\n")[0].split())
