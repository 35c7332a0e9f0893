"""What a version offers its users, as JSON, and the ways in which a later version can fall short of it.

A later version may add anything optional. It may not remove, rename or reorder, nor change a default other
than one that only decides how a new model is trained.
"""

import contextlib
import csv
import dataclasses
import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import numpy as np
import typer

import paceline
from paceline.cli.main import app
from paceline.config.schema import Config
from tests import samples
from tests.released.shipped import command

FILE = "interface.json"
_TRAINING_DEFAULT = re.compile(
    r"blend\.rows|(train|trunk|language|inputs|heads|calibrate)\.(?!.*\.(beams|separator)$)"
)


def commands(release):
    group = typer.main.get_command(app)
    found = {}
    for name, entry in {"paceline": group, **{f"paceline {n}": c for n, c in group.commands.items()}}.items():
        found[name], position = {}, 0
        for parameter in entry.params:
            facts = {"required": True} if parameter.required else {"default": parameter.default}
            if parameter.multiple or parameter.nargs == -1:
                facts["repeats"] = True
            if parameter.param_type_name == "argument":
                found[f"{name} {parameter.name.upper()}"] = facts | {"position": position}
                position += 1
            else:
                facts["takes_value"] = not parameter.is_flag
                found |= {f"{name} {flag}": facts for flag in (*parameter.opts, *parameter.secondary_opts)}
    return found


def config(release):
    """`inputs.*<text>.lowercase` is a key of any input whose type is `text`."""
    schema = Config.model_json_schema()
    found = _fields(schema, schema, "")
    # A JSON schema leaves out the defaults that a factory makes, such as lists.
    least = Config.model_validate({"data": {"train": "a"}, "start_from": {"run": "a"}}).model_dump(
        mode="json"
    )
    for section, values in least.items():
        for key, value in values.items() if isinstance(values, dict) else ():
            if isinstance(value, list):
                found[f"{section}.{key}"]["default"] = value
    return found


def routes(release):
    """From each family's server: the fields that its OpenAPI text names, and those of real answers."""
    found = {}
    for family, row in (("rows", samples.tickets(1)[0]), ("language", {"text": "the cat"})):
        with _served(release / f"{family}-export/model") as client:
            described = client.get("/openapi.json").json()
            for path, methods in described["paths"].items():
                for method, operation in methods.items():
                    name = f"{family} {method.upper()} {path}"
                    found[name] = {}
                    for part, body in {
                        "request": operation.get("requestBody"),
                        **operation["responses"],
                    }.items():
                        if body:
                            schema = body["content"]["application/json"]["schema"]
                            found[f"{name} {part}"] = {}
                            if part in ("request", "200"):
                                found |= _fields(schema, described, f"{name} {part} ", part == "request")
            asked = {"GET /": None, "GET /health": None, "HEAD /health": None, "GET /openapi.json": None}
            asked |= {"POST /predict": {"rows": [row]}, "POST /predict wrongly": {"rows": 1}}
            asked |= {"POST /generate": {"tokens": 2}} if family == "language" else {}
            for name, body in asked.items():
                answer = client.request(*name.split()[:2], json=body)
                facts = {"status": answer.status_code, "type": answer.headers["content-type"].split(";")[0]}
                found[f"{family} {name} answer"] = facts | ({"keys": _keys(answer.json())} if body else {})
    return found


def outputs(release):
    """The columns of the files that the commands write, and the keys of what they print with --json."""
    rows = release / "rows-export/model", release / "rows-export/data.csv"
    text = release / "language-export/model", release / "language-export/data.txt"
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, arguments in {
            "rows predict": ("predict", *rows, "-o"),
            "rows predict --top-k 2 --explain": ("predict", *rows, "--top-k", 2, "--explain", "-o"),
            "rows evaluate --errors": ("evaluate", *rows, "--errors"),
            "language predict": ("predict", *text, "-o"),
            "language predict --lines": ("predict", *text, "--lines", "-o"),
        }.items():
            command(*arguments, written := Path(scratch, "written.csv"))
            found[name] = {"columns": next(csv.reader(written.read_text("utf-8-sig").splitlines()))}
    for name, arguments in {
        "rows check": ("check", rows[1], "--target", "topic"),
        "rows predict": ("predict", *rows),
        "rows evaluate": ("evaluate", *rows),
        "language check": ("check", text[1], "--language"),
        "language predict": ("predict", *text),
        "language evaluate": ("evaluate", *text),
        "language generate": ("generate", text[0], "--tokens", 2),
    }.items():
        keys = _keys(json.loads(command(*arguments, "--json")))
        found[f"{name} --json"] = {"keys": [key for key in keys if ".values." not in key]}  # those are cells
    return found


def python(release):
    """Objects that a function returns are named by the call, since their classes' names are not public."""
    found = {}
    for name in paceline.__all__:
        exported = getattr(paceline, name)
        if inspect.isclass(exported) and issubclass(exported, Exception):
            found[name] = {"exception": True}
            continue
        found |= _signature(name, exported)
        if inspect.isclass(exported):
            found |= _members(name, exported)
    for family in ("rows", "language"):
        found |= _members(f"load({family})", paceline.load(release / f"{family}-export/model"))
    batches = paceline.array_batches({"x": np.arange(4)}, batch_size=2)
    found |= _members("array_batches()", batches, ["__len__", "__iter__", "batch", "shapes"])
    for name, entry in {
        "repeat_first()": paceline.repeat_first(batches),
        "token_windows()": paceline.token_windows(np.arange(9), 2, 2),
    }.items():
        found |= _members(name, entry, ["__len__", "__iter__", "batch"])
    return found


PARTS = {part.__name__: part for part in (commands, config, routes, outputs, python)}


def write(release):
    """One line for each thing that is offered."""
    parts = []
    for name, part in PARTS.items():
        lines = (f"  {json.dumps(key)}: {json.dumps(facts)}" for key, facts in part(release).items())
        parts.append(f' "{name}": {{\n' + ",\n".join(lines) + "\n }")
    (release / FILE).write_text("{\n" + ",\n".join(parts) + "\n}\n")


def shortfalls(promised, offered):
    """Both are one part of the interface: each thing's name, with the facts about it."""
    found = [f"{name} is gone" for name in promised if name not in offered]
    for name, facts in offered.items():
        if name not in promised:
            owner = re.sub(r"[. ]?[^. ]+$", "", name)
            if facts.get("required") and (not owner or owner in promised):
                found.append(f"{name} is new, and required")
            continue
        if facts.get("required") and not promised[name].get("required"):
            found.append(f"{name} has become required")
        for fact, old in promised[name].items():
            if not _holds(name, fact, old, facts.get(fact, "absent")):
                found.append(f"{name}: {fact} was {old!r}, and is {facts.get(fact, 'absent')!r}")
    return found


def _holds(name, fact, old, new):
    if fact == "required" or (fact == "default" and _TRAINING_DEFAULT.match(name)):
        return True
    if fact == "columns":
        return [column for column in new if column in old] == old
    if fact == "keys":
        return set(old) <= set(new)
    if fact == "takes":
        # Any string serves in place of a single value, in a list too.
        return all(kind in new or re.sub(r"^(\[?)=[^\]]*", r"\1string", kind) in new for kind in old)
    return old == new


def _fields(schema, whole, prefix, is_input=True):
    """Every field under a JSON schema, with the types and the single values (`=auto`) that it takes."""
    found = {}
    for key, field_schema in _resolved(schema, whole).get("properties", {}).items():
        facts = found[prefix + key] = {}
        if is_input:
            facts["takes"] = sorted(
                {kind for variant in _variants(field_schema, whole) for kind in _kinds(variant, whole)}
            )
            if key in _resolved(schema, whole).get("required", ()):
                facts["required"] = True
            elif "default" in field_schema:
                facts["default"] = field_schema["default"]
        found |= _inner_fields(field_schema, whole, prefix + key, is_input)
    return found


def _inner_fields(schema, whole, name, is_input):
    found, variants = {}, _variants(schema, whole)
    for variant in variants:
        if "properties" in variant:
            kind = variant["properties"].get("type", {})
            # A recurrent language model's type is a plain choice, and not the tag of a variant.
            tags = kind.get("enum") or [kind.get("const", "module:Class")]
            names = [f"{name}<{tag}>" for tag in tags] if kind and "gru" not in tags else [name]
            for path in names:
                found |= ({path: {}} if path != name else {}) | _fields(variant, whole, f"{path}.", is_input)
        elif isinstance(inner := variant.get("additionalProperties") or variant.get("items"), dict):
            found |= _inner_fields(inner, whole, f"{name}.*", is_input)
    return found


def _resolved(schema, whole):
    if "$ref" not in schema:
        return schema
    target = whole
    for step in schema["$ref"].split("/")[1:]:
        target = target[step]
    return target


def _variants(schema, whole):
    schema = _resolved(schema, whole)
    choices = schema.get("anyOf") or schema.get("oneOf")
    return [variant for choice in choices for variant in _variants(choice, whole)] if choices else [schema]


def _kinds(schema, whole):
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else []):
        return [f"={value}" for value in values]
    if schema.get("type") == "array" and "items" in schema:
        return [
            f"[{kind}]" for variant in _variants(schema["items"], whole) for kind in _kinds(variant, whole)
        ]
    kinds = schema.get("type", "any")
    kinds = kinds if isinstance(kinds, list) else [kinds]
    return [*kinds, "integer"] if "number" in kinds else kinds


def _keys(value, prefix=""):
    if isinstance(value, list):
        return sorted({key for item in value for key in _keys(item, prefix)})
    if isinstance(value, dict):
        return sorted(
            k for key, child in value.items() for k in (prefix + key, *_keys(child, f"{prefix}{key}."))
        )
    return []


def _signature(name, function):
    found = {name: {}}
    parameters = [
        parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"
    ]
    for position, parameter in enumerate(parameters):
        facts = (
            {"required": True}
            if parameter.default is parameter.empty
            else {"default": repr(parameter.default)}
        )
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts = {"gathers": parameter.kind.name}
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            facts["position"] = position
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            facts["by_name"] = True
        found[f"{name} {parameter.name}"] = facts
    return found


def _members(name, owner, names=None):
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    found = {f"{name}.{field}": {} for field in fields if not field.startswith("_")}
    for member in names or [attribute for attribute in dir(owner) if not attribute.startswith("_")]:
        value = getattr(owner, member)
        found |= _signature(f"{name}.{member}", value) if callable(value) else {f"{name}.{member}": {}}
    return found


@contextlib.contextmanager
def _served(model):
    arguments = [sys.executable, "-m", "paceline", "serve", model, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not (url := re.search(r"http://127\.0\.0\.1:\d+", said)):
                line = server.stderr.readline()
                assert line, said
                said += line
            with httpx.Client(base_url=url[0], trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.kill()
