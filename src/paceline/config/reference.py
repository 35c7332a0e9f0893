"""Turn the schema's docstrings into the comments of a config file and into the reference page."""

import ast
import functools
import inspect
import itertools
import json
import textwrap
from typing import Any

from paceline.config import shapes, yaml_text
from paceline.config.schema import Config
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


def to_commented_yaml(section: Section, depth: int = 0, left_out: tuple[str, ...] = ()) -> str:
    """Return a section as YAML, with each key's description as a comment the first time that it appears."""
    return "\n".join(_format_section(section, depth, left_out, set())) + "\n"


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
        summary = _get_summary(type(value)) if isinstance(value, Section) else ""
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
    if isinstance(value, str) and value.isprintable() and value == value.strip():
        text = yaml_text.dump([value])[2:].rstrip("\n")
        return text if "\n" not in text else json.dumps(value, ensure_ascii=False)
    return json.dumps(value, ensure_ascii=False)


def _get_summary(section: type[Section]) -> str:
    """Return the first paragraph of a section's docstring as one line."""
    return " ".join((section.__doc__ or "").split("\n\n")[0].split())


def reference() -> str:
    """Return the Markdown reference page, which lists every section and key."""
    parts = [_PREAMBLE]
    queue: list[tuple[str, type[Section]]] = [("", Config)]
    seen: set[type[Section]] = {Config}
    for path, section in queue:
        kinds = shapes.type_names(section)
        title = f"`{path}`" if path else "Top level"
        parts.append(f"## {title}" + (f", type `{'` or `'.join(kinds)}`" if kinds else ""))
        parts.append(" ".join((section.__doc__ or "").split()))
        rows = ["| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in section.model_fields.items():
            allowed = shapes.alternatives(field.annotation)
            named_sections = shapes.sections(shapes.items(allowed, dict))
            subsections = shapes.sections(allowed) + named_sections
            field_path = ".".join(filter(None, [path, name, "NAME" if named_sections else ""]))
            queue += [(field_path, kind) for kind in subsections if kind not in seen]
            seen.update(subsections)
            if name == "type" and name not in descriptions(section):
                continue
            default = field.get_default(call_default_factory=True)
            default_text = ""
            if not subsections and (field.is_required() or default is not None):
                default_text = "required" if field.is_required() else f"`{json.dumps(default)}`"
            variants = [kind for other in subsections for kind in shapes.type_names(other)]
            choices = variants or shapes.literals(allowed)
            meaning = descriptions(section).get(name) or (
                _get_summary(subsections[0]) if len(subsections) == 1 else ""
            )
            choices_text = f" One of `{'`, `'.join(map(str, choices))}`." if len(choices) > 1 else ""
            rows.append(
                f"| `{name}` | {default_text} | {(meaning + choices_text).strip().replace('|', '&#124;')} |"
            )
        if len(rows) > 2:
            parts.append("\n".join(rows))
    return "\n\n".join(parts) + "\n"


_PREAMBLE = """# Config reference

This page is made from the schema by `make docs`.

A config is YAML. Any key can also be given on the command line as `key.path=value`, with quotes around a part
that holds a dot or an equals sign, and any quote inside them doubled: `'inputs."a.b".type=number'`.
What you leave out comes from the recipe, then from the data's shape, and last from the defaults below.
`paceline init` prints the values that your data would get."""
