"""Print the config reference, from the schema's docstrings. `make docs` writes it to config.md."""

import json

from paceline.config import shapes
from paceline.config.reference import descriptions, get_summary
from paceline.config.schema import Config
from paceline.config.section import Section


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
                get_summary(subsections[0]) if len(subsections) == 1 else ""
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


if __name__ == "__main__":
    print(reference(), end="")
