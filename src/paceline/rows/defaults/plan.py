"""The default model for a table: which columns it reads, and how it trains."""

from dataclasses import replace
from functools import partial
from typing import Any

from paceline.config import loading
from paceline.config.schema import Config
from paceline.config.user_config import Values, dotted, merged
from paceline.config.validation import validate
from paceline.data.profile.findings import require_trainable
from paceline.data.word_vectors import vector_width
from paceline.errors import PacelineError, counted, quoted
from paceline.rows.columns.registry import HEADS, INPUTS, input_type_for, is_tabular, is_text
from paceline.rows.columns.summary import Shape
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.sampling import sample_rows
from paceline.rows.data.warm_start import with_source
from paceline.rows.defaults import ensemble
from paceline.rows.defaults.token_tags import refuse_token_tags
from paceline.run.family import Plan

LISTED_COLUMNS = 12
LEFT_OUT_LINES = 3


def plan(dataset: RowDataset, preset: str) -> Plan:
    stated, table, profile = dataset.stated, dataset.tables["train"], dataset.profile
    require_trainable(profile, dataset.targets)
    choices = [f"{table.name}: {counted(profile.rows, 'row')}; {table.description}"]
    heads = {name: _head_type(dataset, name, choices) for name in dataset.targets}
    types = _input_types(dataset, choices)
    if stated.get("pretrained") and all(map(is_tabular, types.values())):
        raise PacelineError(
            f"{stated.place(('pretrained',))}: pretrained models read text and pictures, and no input is "
            f"one: {quoted(types, LISTED_COLUMNS)}. Leave it out, or set inputs.NAME.type=text."
        )
    tabular = [name for name, kind in types.items() if is_tabular(kind)]
    before = dataset.start.settings if dataset.start else {}
    shape = Shape(
        profile,
        stated,
        before,
        lambda: next(dataset.pieces("train")),
        partial(sample_rows, dataset),
        preset,
        types,
        heads,
        tabular,
        [name for name, kind in types.items() if is_text(kind)],
    )
    shape = with_source(shape, dataset)
    shape = replace(shape, members=tuple(ensemble.members(shape, choices)))
    data = ensemble.validation(shape, choices)
    shape = replace(shape, folds=data.get("folds") or stated.get("data", "folds") or 1)
    blend = ensemble.settings(shape, data)
    defaults: Values = merged(_by_kind(shape), {"preset": preset, "data": data, "blend": blend})
    if "network" not in shape.members and all(HEADS[kind].is_blended for kind in heads.values()):
        defaults["train"] |= {"epochs": None, "steps": 1}
    values = loading.layered(defaults, loading.with_recipe(stated))
    _size_to_vectors(values)
    values["data"]["infer_inputs"] = False
    config = validate(Config, _validated_sparingly(values, profile.rows), stated)
    for name, settings in config.inputs.items():
        if check := INPUTS[settings.type].check:
            check(config, stated, name)
        if getattr(settings, "codes", False):
            choices.append(f'"{name}" is read as a category too ({dotted(("inputs", name, "codes"))}).')
        if encoder := getattr(settings, "encoder", None):
            detail = f" {encoder.name}" if encoder.type == "pretrained" else ""
            detail += f', as a pair with "{encoder.pair}"' if getattr(encoder, "pair", None) else ""
            choices.append(
                f'"{name}" is read by the {encoder.type} encoder{detail} '
                f"({dotted(('inputs', name, 'encoder'))})."
            )
    for name, head in config.heads.items():
        if check := HEADS[head.type].check:
            check(config, stated, name)
    return Plan(config, choices)


def _by_kind(shape: Shape) -> Values:
    defaults: Values = {"heads": {name: {"type": kind} for name, kind in shape.heads.items()}}
    for choose in dict.fromkeys(kind.defaults for kind in INPUTS.values()):
        if names := [name for name, kind in shape.inputs.items() if INPUTS[kind].defaults is choose]:
            defaults = merged(defaults, choose(shape, names))
    defaults["inputs"] = {
        name: {"type": kind} | defaults.get("inputs", {}).get(name, {}) for name, kind in shape.inputs.items()
    }
    for name, kind in shape.heads.items():
        if own := HEADS[kind].defaults:
            defaults["heads"][name] |= own(shape, name)
        if shape.stated.get("heads", name, "layer") == "none":  # the trunk has to end in that head's scores
            classes = shape.stated.get("heads", name, "classes") or len(shape.column(name).values)
            defaults = merged(defaults, {"trunk": {"hidden": [classes if HEADS[kind].has_classes else 1]}})
    return _like_source(defaults, shape.before) if shape.before else defaults


def _head_type(dataset: RowDataset, name: str, choices: list[str]) -> str:
    column = dataset.profile.columns[name]
    kind = dataset.stated.get("heads", name, "type") or column.type
    if not dataset.stated.get("heads", name, "type"):
        refuse_token_tags(dataset, name)
    classes = f" of {counted(len(column.values), 'class', 'classes')}" if HEADS[kind].has_classes else ""
    choices.append(f'Predicting "{name}" as a {kind}{classes} ({dotted(("heads", name, "type"))}).')
    return kind


def _input_types(dataset: RowDataset, choices: list[str]) -> dict[str, str]:
    stated, columns = dataset.stated, dataset.profile.columns
    named = stated.get("inputs") or {}
    infer = dataset.data.infer_inputs if dataset.data.infer_inputs is not None else not named
    before = dataset.start.settings["inputs"] if dataset.start else {}
    types, left_out = {}, {}
    for name, column in columns.items():
        wanted = infer and name not in dataset.set_aside and (not before or name in before)
        is_inherited = name in before and column.unusable_code == "personal"
        if name in named or (wanted and (is_inherited or not column.unusable)):
            inferred = before.get(name, {}).get("type") or input_type_for(column.type)
            types[name] = (named.get(name) or {}).get("type") or inferred
        elif wanted:
            left_out[name] = str(column.unusable)
    choices += _left_out_lines(left_out)
    if not types:
        raise PacelineError(
            f"{dataset.tables['train'].name}: no column is left to predict from. "
            + " ".join(choices[1:])
            + " Name one with --input."
        )
    for kind in dict.fromkeys(types.values()):
        names = [name for name in types if types[name] == kind]
        key = dotted(("inputs", names[0] if len(names) == 1 else "NAME", "type"))
        choices.append(f"Reading {quoted(names, LISTED_COLUMNS)} as {kind} ({key}).")
    # By name, so that the order of a file's columns cannot change the model.
    return dict(sorted(types.items(), key=lambda item: item[0].casefold()))


def _left_out_lines(reasons: dict[str, str]) -> list[str]:
    """Give each of a few columns a line. Many share one, with the first names for each reason."""
    if len(reasons) <= LEFT_OUT_LINES:
        return [
            f'Leaving out "{name}": {reason} ({dotted(("inputs", name, "type"))} brings it in).'
            for name, reason in reasons.items()
        ]
    groups = (
        f"{quoted(name for name in reasons if reasons[name] == reason)} ({reason})"
        for reason in dict.fromkeys(reasons.values())
    )
    return [f"Leaving out {len(reasons):,} columns: {'; '.join(groups)}. inputs.NAME.type brings one in."]


def _like_source(defaults: Values, before: Values) -> Values:
    """A warm start has the network of the run that it starts from."""
    inputs = {name: before["inputs"].get(name, own) for name, own in defaults["inputs"].items()}
    return defaults | {"inputs": inputs, "trunk": before["trunk"]}


def _size_to_vectors(values: Any) -> None:
    if isinstance(values, dict):
        if isinstance(values.get("vectors"), str):
            values["embedding"] = vector_width(values["vectors"])
        for name, inner in values.items():
            if name != "arguments":
                _size_to_vectors(inner)


def _validated_sparingly(values: Values, rows: int) -> Values:
    """About eight validations in a run; fewer with the fast preset, and in folds, which score every row."""
    train = values["train"]
    per_epoch = -(-rows // train["batch_size"])
    epochs = min(train.get("epochs") or float("inf"), (train.get("steps") or float("inf")) / per_epoch)
    count = 3 if values["preset"] == "fast" else 5 if values["data"].get("folds") else 8
    every = max(1, round(epochs / count))
    every = 1 if train.get("patience") or (train.get("schedule") or {}).get("type") == "plateau" else every
    return merged({"evaluate": {"every": counted(every, "epoch").replace(",", "")}}, values)
