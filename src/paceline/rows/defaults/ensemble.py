"""The default ensemble: which models it has, and whether they are cross-validated or use a hold-out set."""

from pydantic import ValidationError

from paceline import notices
from paceline.config import loading
from paceline.config.blend import NETWORK
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, flatten_settings, to_dotted_key
from paceline.errors import PacelineError, pluralize, quote_all, suggest
from paceline.rows.columns.registry import HEADS, INPUTS
from paceline.rows.columns.summary import DataSummary
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.independence import table_units
from paceline.rows.data.splits import MAX_FOLDS_FOR_REPEATS, MIN_ROWS_TO_VALIDATE, may_tune_for_repeats
from paceline.rows.models.registry import MEMBERS, get_member


def choose_validation(summary: DataSummary, choices: list[str]) -> Values:
    """Return the default `data.valid` or `data.folds` setting, and explain it in `choices`."""
    user_config, rows = summary.user_config, summary.scorable_rows
    _explain_warm_start(summary, choices)
    if folds := user_config.get("data", "folds"):
        if rows < 2 * folds:
            raise PacelineError(
                f"{user_config.place(('data', 'folds'))}: {folds} folds need {2 * folds} rows or more, "
                f"and there are {rows}. Give more rows, or fewer folds."
            )
        return {}
    if user_config.get("data", "valid") is not None:
        return {}
    if rows < MIN_ROWS_TO_VALIDATE:
        choices.append("There are too few rows to hold any out, so nothing is validated (data.valid).")
        return {"valid": 0.0}
    group, time = user_config.get("data", "group"), user_config.get("data", "time")
    if time:
        fraction = float(f"{min(0.2, max(0.02, 20_000 / summary.rows)):.1g}")
        choices.append(
            f'Validating on the latest {fraction:.0%} of the rows by "{time}", and then learning from them '
            "too (data.valid, blend.refit)."
        )
        return {"valid": fraction}
    qualifier = "new " * (rows < summary.rows)
    if (folds := summary.default_folds) and "folds" not in user_config.get("data"):
        folds = max(2, min(folds, summary.column(group).distinct if group else rows))
        choices.append(f"Cross-validating on every {qualifier}row, in {folds} folds (data.folds).")
        return {"folds": folds}
    target_rows = min(0.1 * summary.rows, max(1000, min(0.02 * summary.rows, 20_000)))
    # A warm start is mostly for learning the new rows.
    fraction = float(f"{min(0.3, target_rows / rows):.1g}")
    choices.append(f"Validating on {fraction:.1%} of the {qualifier}rows (data.valid).")
    return {"valid": fraction}


def _explain_warm_start(summary: DataSummary, choices: list[str]) -> None:
    """Explain which rows a warm start can validate on, and raise an error if too few are left."""
    user_config, seen_rows = summary.user_config, summary.rows - summary.scorable_rows
    valid, folds = user_config.get("data", "valid"), user_config.get("data", "folds")
    if not summary.before or isinstance(valid, str) or (valid == 0 and not folds):
        return
    if summary.unseen_rows is None:
        notices.warn(
            "start_from.run has no record of its training rows that fits this file. If some of these rows "
            "are among them, the validation score will be too good."
        )
    situation = f"start_from.run has learnt {seen_rows:,} of the {pluralize(summary.rows, 'row')}"
    if summary.scorable_rows >= (2 * (folds or 1) if valid or folds else MIN_ROWS_TO_VALIDATE):
        if seen_rows:
            choices.append(
                f"{situation}, or their near-duplicates or groups. They train, and do not validate."
            )
        return
    remedy = "Add new rows, or give them with --valid FILE."
    needs_weights = summary.source_members and not user_config.get("blend", "members")
    if needs_weights or (seen_rows and (valid or folds)):
        raise PacelineError(
            f"{user_config.place(('start_from', 'run'))}: {situation}, which leaves too few to "
            f"{'weigh its other models' if needs_weights else 'validate'} on. {remedy} To train the network "
            "alone and unscored, set data.valid=0."
        )
    if seen_rows:
        notices.warn(f"{situation}, so no score would be honest. {remedy}")


def plan_members(summary: DataSummary, choices: list[str]) -> list[str]:
    """Return the models to fit, and report which models of a warm start's source are refitted or lost."""
    chosen = _choose_members(summary, choices)
    if refitted := [name for name in summary.source_members if name in chosen]:
        choices.append(
            f"Fitting {quote_all(refitted)} anew, since only a network can go on from start_from.run."
        )
    if lost := [name for name in summary.source_members if name not in chosen]:
        notices.warn(
            f"start_from.run predicts with {quote_all(lost)} too, which this run lacks, so it may do worse. "
            "To fit them again, list them in blend.members."
        )
    return chosen


def _choose_members(summary: DataSummary, choices: list[str]) -> list[str]:
    """Return the models that the user listed, or else the default ones for this data."""
    user_config = summary.user_config
    valid, folds = user_config.get("data", "valid"), user_config.get("data", "folds")
    is_validated = folds or (summary.scorable_rows >= MIN_ROWS_TO_VALIDATE if valid is None else valid)
    if listed := user_config.get("blend", "members"):
        if set(listed) != {"network"} and not is_validated:
            raise PacelineError(
                f"{user_config.place(('blend', 'members'))}: an ensemble's weights are fitted on held-out "
                "rows, and there are none. Add --folds 5, which still learns from every row."
            )
        return listed
    blendable_heads = [name for name, kind in summary.heads.items() if HEADS[kind].is_blended]
    if (
        not blendable_heads
        or summary.profile.span_sources
        or (user_config.get("pretrained") and summary.heads_of_type("text"))
        or not all(INPUTS[kind].is_blended for kind in summary.inputs.values())
    ):
        return ["network"]
    if _customizes_network(summary) or not is_validated:
        reason = "its design is stated" if is_validated else "an ensemble needs held-out rows"
        choices.append(f"Training the network alone, since {reason} (blend.members).")
        return ["network"]
    # Each class needs a linear model of its own, and a tree in each round. The network shares its work,
    # but cannot stand in for the linear model on long texts.
    max_outputs = 1000 if any(map(summary.is_long, summary.texts)) else summary.preset.linear_max_outputs
    if summary.outputs > max_outputs:
        choices.append("Training the network alone, since there are so many classes (blend.members).")
        return ["network"]
    members = [member for member in map(get_member, MEMBERS) if member.is_default(summary)]
    *first, last = (member.description or member.name for member in members)
    choices.append(f"Ensembling {', '.join(first)} and {last} (blend.members).")
    return [member.name for member in members]


def default_settings(summary: DataSummary, data: Values) -> Values:
    """Return the default `blend` section. `data` holds the settings that `choose_validation` chose."""
    sections = {name: values for name in MEMBERS if (values := get_member(name).default_settings(summary))}
    refit = data.get("valid", 0) > 0.03 and summary.is_blend and summary.preset.refits_ensemble
    refit = refit or bool(data.get("valid") and summary.user_config.get("data", "time"))
    return {"members": list(summary.members), "refit": refit} | sections


def with_repeats(config: Config, dataset: RowDataset, summary: DataSummary, choices: list[str]) -> Config:
    """Return the config with `data.repeats` set if a table's inputs repeat by nature, or check the user's."""
    if config.data.repeats and not may_tune_for_repeats(config):
        raise PacelineError(
            f"{summary.user_config.place(('data', 'repeats'))}: this needs an ensemble in up to "
            f"{MAX_FOLDS_FOR_REPEATS} folds, "
            "with no time, group, hold-out, warm start or threshold rule. Leave it out."
        )
    is_open = (
        summary.user_config.get("data", "repeats") is None
        and len(summary.tabular) == len(summary.inputs)
        and may_tune_for_repeats(config)
    )
    if not (is_open and table_units(dataset, config, "train").repeat_by_nature):
        return config
    choices.append(
        "Many rows repeat their inputs, so the model is tuned for repeats too. Its scores are of "
        "unseen inputs (data.repeats)."
    )
    return config.model_copy(update={"data": config.data.model_copy(update={"repeats": True})})


def check_members(config: Config, user_config: UserConfig) -> None:
    """Refuse a member that does not exist, and check the sections that members bring themselves."""
    sections = config.blend.model_extra or {}
    for name in [*config.blend.members, *sections]:
        if name not in MEMBERS or (name == NETWORK and name in sections):
            place = user_config.place(("blend", name if name in sections else "members"))
            raise PacelineError(f'{place}: there is no member "{name}". {suggest(name, MEMBERS)}')
    for name in sections:
        try:
            get_member(name).settings_in(config)
        except ValidationError as error:
            key, cause = ("blend", name, *map(str, error.errors()[0]["loc"][:1])), error.errors()[0]["msg"]
            raise PacelineError(
                f"{user_config.place(key)}: {to_dotted_key(key)} is not valid. {cause}."
            ) from None


def _customizes_network(summary: DataSummary) -> bool:
    """Return whether the user configured the network's design, and so wants the network alone."""
    values = summary.user_config.values
    # A warm start from an ensemble must fit its other models again, or it would lose what they add.
    transfer_sections = () if summary.source_members else ("start_from", "freeze")
    sets_sections = any(values.get(name) for name in ("recipe", "trunk", *transfer_sections))
    model_keys = ("name", "revision") if values.get("pretrained") else ()
    sets_layers = any(
        key[0] in ("inputs", "heads") and key[2:3] in (("encoder",), ("layer",)) and key[-1] not in model_keys
        for key in flatten_settings(values)
    )
    return sets_sections or sets_layers or bool(loading.find_custom_classes(values))
