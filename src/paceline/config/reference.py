"""The schema's own descriptions, as comments in a config and as the reference page."""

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
    """The docstring under each field. They are read only here, since pydantic would do it on every start."""
    found = {}
    for owner in reversed(section.__mro__[: section.__mro__.index(Section)]):
        body = ast.parse(inspect.getsource(owner)).body[0].body  # type: ignore[attr-defined]
        for field, text in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(text.value).split())
    return found


def commented(section: Section, depth: int = 0, left_out: tuple[str, ...] = ()) -> str:
    """YAML with each key's description above it, the first time that the key appears in a list of columns."""
    return "\n".join(_lines(section, depth, left_out, set())) + "\n"


def _lines(section: Section, depth: int, left_out: tuple[str, ...], told: set[str]) -> list[str]:
    indent = "  " * depth
    lines: list[str] = []
    last = () if depth else _ENGINE_KEYS
    for name in sorted(type(section).model_fields, key=lambda name: (name != "type", name in last)):
        if name in left_out:
            continue
        value = getattr(section, name)
        summary = _summary(type(value)) if isinstance(value, Section) else ""
        text = descriptions(type(section)).get(name) or summary
        if not depth and lines:
            lines.append("")
        if text not in told:
            told.add(text)
            lines += textwrap.wrap(text, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        if isinstance(value, Section):
            lines += [f"{indent}{name}:", *_lines(value, depth + 1, (), told)]
        elif isinstance(value, dict) and value and all(isinstance(item, Section) for item in value.values()):
            lines.append(f"{indent}{name}:")
            for column, item in value.items():
                lines += [f"{indent}  {_flow(column)}:", *_lines(item, depth + 2, (), told)]
        else:
            lines.append(f"{indent}{name}: {_flow(value)}")
    return lines


_ENGINE_KEYS = ("train", "evaluate", "checkpoint", "log", "machine")


def _flow(value: Any) -> str:
    if isinstance(value, str) and value.isprintable() and value == value.strip():
        spelled = yaml_text.dump([value])[2:].rstrip("\n")
        return spelled if "\n" not in spelled else json.dumps(value, ensure_ascii=False)
    return json.dumps(value, ensure_ascii=False)


def _summary(section: type[Section]) -> str:
    return " ".join((section.__doc__ or "").split("\n\n")[0].split())


def reference() -> str:
    """Every section and key, in Markdown."""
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
            named = shapes.sections(shapes.items(allowed, dict))
            inner = shapes.sections(allowed) + named
            at = ".".join(filter(None, [path, name, "NAME" if named else ""]))
            queue += [(at, kind) for kind in inner if kind not in seen]
            seen.update(inner)
            if name == "type" and name not in descriptions(section):
                continue
            default = "required" if field.is_required() else field.get_default(call_default_factory=True)
            spelled = not inner and default is not None
            shown = (default if field.is_required() else f"`{json.dumps(default)}`") if spelled else ""
            variants = [kind for other in inner for kind in shapes.type_names(other)]
            choices = variants or shapes.literals(allowed)
            meaning = descriptions(section).get(name) or (_summary(inner[0]) if len(inner) == 1 else "")
            listed = f" One of `{'`, `'.join(map(str, choices))}`." if len(choices) > 1 else ""
            rows.append(f"| `{name}` | {shown} | {(meaning + listed).strip().replace('|', '&#124;')} |")
        if len(rows) > 2:
            parts.append("\n".join(rows))
    return "\n\n".join(parts) + "\n"


_PREAMBLE = """# Config reference

This page is made from the schema by `make docs`.

A config is YAML. Any key can also be given on the command line as `key.path=value`, with quotes around a part
that holds a dot or an equals sign, and any quote inside them doubled: `'inputs."a.b".type=number'`.
What you leave out comes from the recipe, then from the data's shape, and last from the defaults below.
`paceline init` prints the values that your data would get."""
