"""Write the three reference pages from the source. `make docs` runs this."""

import functools
import inspect
import json
import re
import textwrap
from pathlib import Path
from types import FunctionType

import typer

import paceline
import paceline.sklearn
from paceline.cli.main import app
from paceline.config import shapes
from paceline.config.reference import descriptions, get_summary
from paceline.config.schema import Config
from paceline.config.section import Section


def config_page() -> str:
    """List every section and key of the config."""
    parts = [CONFIG_INTRODUCTION]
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
                get_summary(subsections[0]) if len(subsections) == 1 else ""
            )
            choices_text = f" One of `{'`, `'.join(map(str, choices))}`." if len(choices) > 1 else ""
            rows.append(
                f"| `{name}` | {default_text} | {(meaning + choices_text).strip().replace('|', '&#124;')} |"
            )
        if len(rows) > 2:
            parts.append("\n".join(rows))
    return "\n\n".join(parts) + "\n"


def commands_page() -> str:
    """List every command with its arguments and flags."""
    parts = [COMMANDS_INTRODUCTION]
    for name, command in typer.main.get_command(app).commands.items():
        rows = ["| Argument | Default | Meaning |", "|---|---|---|"]
        for parameter in sorted(command.params, key=lambda parameter: parameter.opts[0][0] == "-"):
            is_flag, value = getattr(parameter, "is_flag", False), parameter.metavar or parameter.name.upper()
            words = [", ".join(parameter.opts)] * (parameter.opts[0][0] == "-") + [value] * (not is_flag)
            has_default = not is_flag and parameter.default not in (None, "")
            default = "required" if parameter.required else f"`{parameter.default}`" if has_default else ""
            rows.append(f"| `{' '.join(words).replace('|', ' or ')}` | {default} | {parameter.help} |")
        parts += [f"## {name}", inspect.cleandoc(command.help), "\n".join(rows)]
    return "\n\n".join(parts) + "\n"


def public_objects():
    """Yield the name of each public function, class, method and property, with the object itself."""
    for module in (paceline, paceline.sklearn):
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name != "train", name)):
            yield f"{module.__name__}.{name}", (value := getattr(module, name))
            members = inspect.getmembers_static(value) if inspect.isclass(value) else ()
            for member_name, member in members:
                owner = next(base for base in value.__mro__ if member_name in vars(base))
                is_ours = owner is value or owner.__module__.startswith("paceline.sklearn")
                is_code = isinstance(member, FunctionType | property | functools.cached_property)
                if is_ours and is_code and member_name[0] != "_":
                    yield f"{name}.{member_name}", getattr(value, member_name)


def python_page() -> str:
    """Give each public name with its signature and its docstring."""
    parts = [PYTHON_INTRODUCTION]
    for name, value in public_objects():
        parts.append(f"{'##' if name.startswith('paceline.') else '###'} `{name}`")
        if inspect.isfunction(value):
            parameters = inspect.signature(value).parameters.values()
            plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
            call = f"{name.rpartition('.')[2]}{inspect.Signature(plain)}"
            parts.append("```py\n" + textwrap.fill(call, 100, subsequent_indent="    ") + "\n```")
        parts.append(SECTION.sub(section_as_markdown, f"{inspect.getdoc(value)}\n").strip())
    return "\n\n".join(parts) + "\n"


def section_as_markdown(match: re.Match) -> str:
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title == "Example":
        fence = "python" if body.startswith(">>>") else "py"  # the tests run only the first kind
        return f"```{fence}\n{re.sub('(?m)^>>> ?', '', body)}\n```\n\n"
    if title == "Returns":
        return f"**Returns:** {body}\n\n"
    items = (" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", body))
    rows = "".join(f"| `{name}` | {meaning} |\n" for name, _, meaning in items)
    return f"| {'Parameter' if title == 'Args' else 'Attribute'} | Meaning |\n|---|---|\n{rows}\n"


SECTION = re.compile(r"^(Args|Attributes|Returns|Example):\n((?: {4}.*\n|\n)+)", re.MULTILINE)
PAGES = {"config.md": config_page, "commands.md": commands_page, "api.md": python_page}

CONFIG_INTRODUCTION = """# Config reference

This page is generated from the source by `make docs`.

A config is a YAML file. Any key can also be given on the command line as `key.path=value`. Put quotes around
a part that holds a dot or an equals sign, and double any quote inside them: `'inputs."a.b".type=number'`.
A key that you leave out is taken from the recipe, then chosen from the data, and last taken from the defaults
below. `paceline init` prints the values that your data would get."""

COMMANDS_INTRODUCTION = """# Command reference

This page is generated from the source by `make docs`, and `paceline COMMAND --help` prints the same.
`KEY=VALUE` sets any key of the [config](config.md). [Architecture](architecture.md#the-command) lists the
exit codes."""

PYTHON_INTRODUCTION = """# Python reference

This page is generated from the source by `make docs`. The [Python guide](python.md) shows how these fit
together. The examples run in order, after these lines:

```python
import numpy as np
import pandas as pd

import paceline

frame = pd.read_csv("tickets.csv", usecols=["plan", "size", "team", "hours"])
```"""


if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), encoding="utf-8")
