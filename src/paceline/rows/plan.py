"""The default model for a table: which columns it reads, and how it trains."""

from typing import Any

from paceline.config import loading
from paceline.config.schema import Config
from paceline.config.stated import Values, dotted, merged
from paceline.config.validation import validate
from paceline.data.profile.findings import require_trainable
from paceline.data.word_vectors import vector_width
from paceline.errors import PacelineError, counted, quoted
from paceline.rows.dataset import Sources
from paceline.rows.inputs import image_defaults as images
from paceline.rows.inputs import table_defaults as tables
from paceline.rows.inputs import text as texts
from paceline.rows.shape import Shape

FEWEST_TO_VALIDATE = 20
LISTED_COLUMNS = 12
_TEXTS = ("text", "document")


def plan_rows(sources: Sources, preset: str) -> tuple[Config, list[str]]:
    stated, table, profile = sources.stated, sources.tables["train"], sources.profile
    require_trainable(profile, list(stated.get("heads")))
    choices = [f"{table.name}: {counted(profile.rows, 'row')}; {table.description}"]
    heads = {name: _head(sources, name, choices) for name in stated.get("heads")}
    types = _input_types(sources, choices)
    defaults: Values = {"preset": preset, "heads": heads, "data": {"infer_inputs": False}}
    if sources.data.valid is None:
        share = (
            0.0
            if profile.rows < FEWEST_TO_VALIDATE
            else max(1000 / profile.rows, min(0.02, 20_000 / profile.rows))
        )
        defaults["data"]["valid"] = float(f"{min(0.1, share):.1g}")
        choices.append(
            f"Validating on {defaults['data']['valid']:.1%} of the rows (data.valid)."
            if share
            else "There are too few rows to hold any out, so nothing is validated (data.valid)."
        )
    shape = Shape(sources, preset, types, {name: head["type"] for name, head in heads.items()})
    # Each kind of column brings its own way to train. The later in this list, the more it decides.
    for family in (tables.defaults, texts.defaults, images.defaults):
        defaults = merged(defaults, family(shape))
    defaults["inputs"] = {
        name: {"type": kind} | defaults.get("inputs", {}).get(name, {}) for name, kind in types.items()
    }
    for name in heads:
        if stated.get("heads", name, "layer") == "none":  # the trunk itself has to end in that head's scores
            classes = stated.get("heads", name, "classes") or len(profile.columns[name].values)
            defaults = merged(
                defaults, {"trunk": {"hidden": [1 if heads[name]["type"] == "number" else classes]}}
            )
    if sources.start:
        defaults = _like_source(defaults, sources.start.settings)
    for name, head in heads.items():
        if head["type"] == "text":
            defaults["heads"][name]["source"] = _source_of(name, sources, types)

    values = loading.layered(defaults, loading.with_recipe(stated))
    _size_to_vectors(values)
    values["data"]["infer_inputs"] = False
    config = validate(Config, _validated_sparingly(values, profile.rows), stated)
    _require_fitting(config, sources)
    for name, settings in config.inputs.items():
        if encoder := getattr(settings, "encoder", None):
            detail = f" {encoder.name}" if encoder.type == "pretrained" else ""
            choices.append(
                f'"{name}" is read by the {encoder.type} encoder{detail} '
                f"({dotted(('inputs', name, 'encoder'))})."
            )
    return config, choices


def _head(sources: Sources, name: str, choices: list[str]) -> Values:
    column, stated = sources.profile.columns[name], sources.stated.get("heads", name) or {}
    kind = stated.get("type") or column.type
    classes = (
        f" of {counted(len(column.values), 'class', 'classes')}" if kind in ("category", "multilabel") else ""
    )
    choices.append(f'Predicting "{name}" as a {kind}{classes} ({dotted(("heads", name, "type"))}).')
    return {"type": kind} | ({"separator": column.separator} if kind == "multilabel" else {})


def _input_types(sources: Sources, choices: list[str]) -> dict[str, str]:
    stated, columns = sources.stated, sources.profile.columns
    named = stated.get("inputs") or {}
    infer = sources.data.infer_inputs if sources.data.infer_inputs is not None else not named
    before = sources.start.settings["inputs"] if sources.start else {}
    types = {}
    for name, column in columns.items():
        wanted = infer and name not in stated.get("heads") and (not before or name in before)
        if name in named or (wanted and not column.unusable):
            # Several labels in a cell are read as its words.
            inferred = before.get(name, {}).get("type") or (
                "text" if column.type == "multilabel" else column.type
            )
            types[name] = (named.get(name) or {}).get("type") or inferred
        elif wanted:
            choices.append(
                f'Leaving out "{name}": {column.unusable} ({dotted(("inputs", name, "type"))} brings it in).'
            )
    if not types:
        raise PacelineError(
            f"{sources.tables['train'].name}: no column is left to predict from. "
            + " ".join(choices[1:])
            + " Name one with --input."
        )
    for kind in dict.fromkeys(types.values()):
        names = [name for name in types if types[name] == kind]
        key = dotted(("inputs", names[0] if len(names) == 1 else "NAME", "type"))
        choices.append(f"Reading {quoted(names, LISTED_COLUMNS)} as {kind} ({key}).")
    # By name, so that the order of a file's columns cannot change the model.
    return dict(sorted(types.items(), key=lambda item: item[0].casefold()))


def _like_source(defaults: Values, before: Values) -> Values:
    """A warm start has the network of the run that it starts from."""
    inputs = {name: before["inputs"].get(name, own) for name, own in defaults["inputs"].items()}
    return defaults | {"inputs": inputs, "trunk": before["trunk"]}


def _source_of(head: str, sources: Sources, types: dict[str, str]) -> str:
    texts_read = [name for name, kind in types.items() if kind in _TEXTS]
    longest = max(texts_read, key=lambda name: sources.profile.columns[name].mean_length, default=None)
    source = sources.stated.get("heads", head, "source") or longest
    if source not in texts_read:
        choice = (
            f"Choose from {quoted(texts_read)}."
            if texts_read
            else f"Add one, or set heads.{head}.type=category."
        )
        raise PacelineError(
            f'{sources.stated.place(("heads", head, "source"))}: text head "{head}" needs a text input as '
            f"its source. {choice}"
        )
    return source


def _size_to_vectors(values: Any) -> None:
    if isinstance(values, dict):
        if isinstance(values.get("vectors"), str):
            values["embedding"] = vector_width(values["vectors"])
        for name, inner in values.items():
            if name != "arguments":
                _size_to_vectors(inner)


def _validated_sparingly(values: Values, rows: int) -> Values:
    """About eight validations in a run, and three with the fast preset."""
    train = values["train"]
    per_epoch = -(-rows // train["batch_size"])
    epochs = min(train.get("epochs") or float("inf"), (train.get("steps") or float("inf")) / per_epoch)
    every = max(1, round(epochs / (3 if values["preset"] == "fast" else 8)))
    every = 1 if train.get("patience") or (train.get("schedule") or {}).get("type") == "plateau" else every
    return merged({"evaluate": {"every": counted(every, "epoch").replace(",", "")}}, values)


def _require_fitting(config: Config, sources: Sources) -> None:
    for name, settings in config.inputs.items():
        mixes = settings.type == "image" and settings.augment.mixup
        if mixes and (len(config.inputs) > 1 or any(head.type == "text" for head in config.heads.values())):
            key = ("inputs", name, "augment", "mixup")
            raise PacelineError(
                f"{sources.stated.place(key)}: mixup blends only the image, so that must be the only input. "
                "Set it to 0."
            )
