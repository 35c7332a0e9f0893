"""The default model for a table: which columns it reads, and how it trains."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from paceline.config import loading
from paceline.config.heads import MultilabelHead
from paceline.config.schema import Config
from paceline.config.user_config import Values, deep_merge, shell_override, to_dotted_key
from paceline.config.validation import validate
from paceline.data.cells.labels import parse_list_cell
from paceline.data.cells.text import as_text
from paceline.data.profile.findings import require_trainable
from paceline.data.word_vectors import vector_width
from paceline.errors import PacelineError, pluralize, quote_all
from paceline.rows.columns.presets import Preset
from paceline.rows.columns.registry import HEADS, INPUTS, input_type_for, is_tabular, is_text
from paceline.rows.columns.row_chunk import RowChunk
from paceline.rows.columns.summary import DataSummary
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.sampling import sample_rows
from paceline.rows.data.warm_start import with_source
from paceline.rows.defaults import ensemble
from paceline.run.family import Plan

LISTED_COLUMNS = 12
LEFT_OUT_LINES = 3
TOKENIZED_ROWS = 200
MAX_TAGS = 100
_SPAN_TAG = re.compile(r"O|[BIESLU]-\S+")


def plan(dataset: RowDataset, preset: str) -> Plan:
    """Return the full config, with the user's settings over the defaults, and messages that explain it."""
    user_config, table, profile = dataset.user_config, dataset.tables["train"], dataset.profile
    require_trainable(profile, dataset.targets)
    choices = [f"{table.name}: {pluralize(profile.rows, 'row')}; {table.description}"]
    heads = {name: _choose_head_type(dataset, name, choices) for name in dataset.targets}
    types = _choose_input_types(dataset, choices)
    if user_config.get("pretrained") and all(map(is_tabular, types.values())):
        raise PacelineError(
            f"{user_config.place(('pretrained',))}: pretrained models read text and images, and no "
            f"input is one: {quote_all(types, LISTED_COLUMNS)}. Leave it out, or set inputs.NAME.type=text."
        )
    summary = DataSummary(
        profile,
        user_config,
        dataset.start.settings if dataset.start else {},
        lambda: next(dataset.chunks("train")),
        partial(sample_rows, dataset),
        Preset(preset),
        types,
        heads,
        [name for name, kind in types.items() if is_tabular(kind)],
        [name for name, kind in types.items() if is_text(kind)],
    )
    summary = with_source(summary, dataset)
    summary = replace(summary, members=tuple(ensemble.plan_members(summary, choices)))
    data = ensemble.choose_validation(summary, choices)
    summary = replace(summary, folds=data.get("folds") or user_config.get("data", "folds") or 1)
    planned = {"preset": preset, "data": data, "blend": ensemble.default_settings(summary, data)}
    defaults = deep_merge(_collect_type_defaults(summary), planned)
    if "network" not in summary.members and all(HEADS[kind].is_blended for kind in heads.values()):
        defaults["train"] |= {"epochs": None, "steps": 1}
    values = loading.merge_over_defaults(defaults, loading.apply_recipe(user_config))
    _set_embedding_widths(values)
    values["data"]["infer_inputs"] = False
    config = validate(Config, _add_validation_interval(values, profile.rows), user_config)
    ensemble.check_members(config, user_config)
    config = ensemble.with_repeats(config, dataset, summary, choices)
    for name, settings in config.inputs.items():
        if check := INPUTS[settings.type].check:
            check(config, user_config, name)
        if getattr(settings, "codes", False):
            choices.append(
                f'"{name}" is read as a category too ({to_dotted_key(("inputs", name, "codes"))}).'
            )
        if encoder := getattr(settings, "encoder", None):
            detail = f" {encoder.name}" if encoder.type == "pretrained" else ""
            detail += f', as a pair with "{encoder.pair}"' if getattr(encoder, "pair", None) else ""
            choices.append(
                f'"{name}" is read by the {encoder.type} encoder{detail} '
                f"({to_dotted_key(('inputs', name, 'encoder'))})."
            )
    for name, head in config.heads.items():
        if check := HEADS[head.type].check:
            check(config, user_config, name)
    return Plan(config, choices)


def _collect_type_defaults(summary: DataSummary) -> Values:
    """Return the merged defaults that each input type and head type asks for."""
    defaults: Values = {"heads": {name: {"type": kind} for name, kind in summary.heads.items()}}
    for input_defaults in dict.fromkeys(kind.defaults for kind in INPUTS.values()):
        names = [name for name, kind in summary.inputs.items() if INPUTS[kind].defaults is input_defaults]
        if names:
            defaults = deep_merge(defaults, input_defaults(summary, names))
    defaults["inputs"] = {
        name: {"type": kind} | defaults.get("inputs", {}).get(name, {})
        for name, kind in summary.inputs.items()
    }
    for name, kind in summary.heads.items():
        if head_defaults := HEADS[kind].defaults:
            defaults["heads"][name] |= head_defaults(summary, name)
        if summary.user_config.get("heads", name, "layer") == "none":  # the trunk must output the logits
            classes = summary.user_config.get("heads", name, "classes") or len(summary.column(name).values)
            width = classes if HEADS[kind].has_classes else 1
            defaults = deep_merge(defaults, {"trunk": {"hidden": [width]}})
    for kind in dict.fromkeys(summary.heads.values()):
        if run_defaults := HEADS[kind].run_defaults:
            defaults = deep_merge(defaults, run_defaults(summary, summary.heads_of_type(kind)))
    if source := summary.before:  # a warm start takes its source's network, and so its inputs and trunk
        inputs = {name: source["inputs"].get(name, settings) for name, settings in defaults["inputs"].items()}
        return defaults | {"inputs": inputs, "trunk": source["trunk"]}
    return defaults


def _choose_head_type(dataset: RowDataset, name: str, choices: list[str]) -> str:
    """Return a target's head type, user-set or inferred, and explain it in `choices`."""
    column = dataset.profile.columns[name]
    kind = dataset.user_config.get("heads", name, "type")
    if not kind:
        _reject_token_tags(dataset, name)
        kind = column.type
    classes = f" of {pluralize(len(column.values), 'class', 'classes')}" if HEADS[kind].has_classes else ""
    what = f'{"a field" if column.is_field else kind} in "{column.source}"' if column.source else f"a {kind}"
    choices.append(f'Predicting "{name}" as {what}{classes} ({to_dotted_key(("heads", name, "type"))}).')
    return kind


def _reject_token_tags(dataset: RowDataset, target: str) -> None:
    """Raise an error if the target tags the tokens of another column, but was not read as spans."""
    columns = dataset.profile.columns
    column = columns[target]
    is_one_word = column.values and not column.separator and not any(" " in label for label in column.values)
    if column.type == "number" or column.source or is_one_word:
        return
    rows = next(dataset.chunks("train"))
    tags = _tokenize(rows, target)
    distinct = {tag for row in tags for tag in row}
    # A set of labels has no repeats, and a written text has many different words.
    if len(distinct) > MAX_TAGS or not any(len(set(row)) < len(row) for row in tags):
        return
    others = (name for name in columns if name not in dataset.targets and columns[name].mean_length > 3)
    tagged = next((name for name in others if _are_aligned(tags, _tokenize(rows, name))), None)
    if tagged or (len(distinct) > 1 and "O" in distinct and all(map(_SPAN_TAG.fullmatch, distinct))):
        tokens = f'each token of "{tagged}"' if tagged else "each token"
        setting = shell_override(("heads", target, "type"), MultilabelHead().type)
        raise PacelineError(
            f'{dataset.profile.name}: the target "{target}" has a tag for {tokens}. To find those spans, '
            f'call that column "tokens". To predict only which tags occur in a row, set {setting}'
        )


def _tokenize(rows: RowChunk, name: str) -> list[list[str]]:
    """Return the tokens of a column's first rows: a list's items, or else a text's words."""
    cells = as_text(rows.cells(name).array[:TOKENIZED_ROWS]).to_pylist()
    return [list(map(str, parse_list_cell(cell or "") or (cell or "").split())) for cell in cells]


def _are_aligned(tags: list[list[str]], tokens: list[list[str]]) -> bool:
    """Return whether at least 90% of the tagged rows have as many tags as tokens."""
    lengths = [(len(left), len(right)) for left, right in zip(tags, tokens, strict=True) if left]
    is_varied = len({left for left, _ in lengths}) > 1  # equal constants are no evidence
    return is_varied and sum(left == right for left, right in lengths) >= 0.9 * len(lengths)


def _choose_input_types(dataset: RowDataset, choices: list[str]) -> dict[str, str]:
    """Choose the input columns, and return the type of each. The choice is explained in `choices`."""
    user_config, columns = dataset.user_config, dataset.profile.columns
    user_inputs = user_config.get("inputs") or {}
    infer = dataset.data.infer_inputs if dataset.data.infer_inputs is not None else not user_inputs
    source_settings = dataset.start.settings["inputs"] if dataset.start else {}
    types, left_out = {}, {}
    for name, column in columns.items():
        is_available = not source_settings or name in source_settings
        is_candidate = infer and name not in dataset.non_input_columns and is_available
        is_inherited = name in source_settings and column.unusable_code == "personal"
        if name in user_inputs or (is_candidate and (is_inherited or not column.unusable)):
            inferred = source_settings.get(name, {}).get("type") or input_type_for(column.type)
            types[name] = (user_inputs.get(name) or {}).get("type") or inferred
        elif is_candidate:
            left_out[name] = str(column.unusable)
    choices += _describe_left_out(left_out)
    if not types:
        raise PacelineError(
            f"{dataset.tables['train'].name}: no column is left to predict from. "
            + " ".join(choices[1:])
            + " Name one with --input."
        )
    for kind in dict.fromkeys(types.values()):
        names = [name for name in types if types[name] == kind]
        key = to_dotted_key(("inputs", names[0] if len(names) == 1 else "NAME", "type"))
        choices.append(f"Reading {quote_all(names, LISTED_COLUMNS)} as {kind} ({key}).")
    # Sort by name, so that the order of a file's columns cannot change the model.
    return dict(sorted(types.items(), key=lambda item: item[0].casefold()))


def _describe_left_out(reasons: dict[str, str]) -> list[str]:
    """Return messages about the excluded columns: one each for a few, or one for all, grouped by reason."""
    if len(reasons) <= LEFT_OUT_LINES:
        return [
            f'Leaving out "{name}": {reason} ({to_dotted_key(("inputs", name, "type"))} brings it in).'
            for name, reason in reasons.items()
        ]
    groups = (
        f"{quote_all(name for name in reasons if reasons[name] == reason)} ({reason})"
        for reason in dict.fromkeys(reasons.values())
    )
    return [f"Leaving out {len(reasons):,} columns: {'; '.join(groups)}. inputs.NAME.type brings one in."]


def _set_embedding_widths(values: Any) -> None:
    """Set `embedding` to the width of the word vectors, in place, in each section that names `vectors`."""
    if isinstance(values, dict):
        if isinstance(values.get("vectors"), str):
            values["embedding"] = vector_width(values["vectors"])
        for name, inner in values.items():
            if name != "arguments":
                _set_embedding_widths(inner)


def _add_validation_interval(values: Values, rows: int) -> Values:
    """Return the settings with a default `evaluate.every` that validates about eight times in a run.

    The fast preset validates less often, and so does cross-validation, which scores every row.
    """
    train = values["train"]
    steps_per_epoch = -(-rows // train["batch_size"])
    epochs = min(train.get("epochs") or float("inf"), (train.get("steps") or float("inf")) / steps_per_epoch)
    preset = Preset(values["preset"])
    validations = preset.fold_validations if values["data"].get("folds") else preset.holdout_validations
    every = max(1, round(epochs / validations))
    every = 1 if train.get("patience") or (train.get("schedule") or {}).get("type") == "plateau" else every
    return deep_merge({"evaluate": {"every": pluralize(every, "epoch").replace(",", "")}}, values)
