"""The default blend: which members, and whether they are judged in folds or on a hold-out."""

from paceline import notices
from paceline.config import loading
from paceline.config.user_config import Values, flattened
from paceline.errors import PacelineError, counted, quoted
from paceline.rows.columns.registry import HEADS, INPUTS
from paceline.rows.columns.summary import Shape
from paceline.rows.data.splits import FEWEST_TO_VALIDATE


def validation(shape: Shape, choices: list[str]) -> Values:
    """The `data` settings for it."""
    stated, rows = shape.stated, shape.scorable_rows
    _explain_warm_start(shape, choices)
    if folds := stated.get("data", "folds"):
        if rows < 2 * folds:
            raise PacelineError(
                f"{stated.place(('data', 'folds'))}: {folds} folds need {2 * folds} rows or more, and there "
                f"are {rows}. Give more rows, or fewer folds."
            )
        return {}
    if stated.get("data", "valid") is not None:
        return {}
    if rows < FEWEST_TO_VALIDATE:
        choices.append("There are too few rows to hold any out, so nothing is validated (data.valid).")
        return {"valid": 0.0}
    group, time = stated.get("data", "group"), stated.get("data", "time")
    if time:
        share = float(f"{min(0.2, max(0.02, 20_000 / shape.rows)):.1g}")
        choices.append(
            f'Validating on the latest {share:.0%} of the rows by "{time}", and then learning from them too '
            "(data.valid, blend.refit)."
        )
        return {"valid": share}
    new = "new " * (rows < shape.rows)
    if (folds := shape.default_folds) and "folds" not in stated.get("data"):
        folds = max(2, min(folds, shape.column(group).distinct if group else rows))
        choices.append(f"Validating on every {new}row, in {folds} folds (data.folds).")
        return {"folds": folds}
    wanted = min(0.1 * shape.rows, max(1000, min(0.02 * shape.rows, 20_000)))
    share = float(f"{min(0.3, wanted / rows):.1g}")  # a warm start is mostly for learning the new rows
    choices.append(f"Validating on {share:.1%} of the {new}rows (data.valid).")
    return {"valid": share}


def _explain_warm_start(shape: Shape, choices: list[str]) -> None:
    """Say which rows of a warm start can validate, and refuse a validation for which too few are left."""
    stated, learnt = shape.stated, shape.rows - shape.scorable_rows
    valid, folds = stated.get("data", "valid"), stated.get("data", "folds")
    if not shape.before or isinstance(valid, str) or (valid == 0 and not folds):
        return
    if shape.unseen_rows is None:
        notices.warn(
            "start_from.run has no record of its training rows that fits this file. If some of these rows "
            "are among them, the validation score will be too good."
        )
    situation = f"start_from.run has learnt {learnt:,} of the {counted(shape.rows, 'row')}"
    if shape.scorable_rows >= (2 * (folds or 1) if valid or folds else FEWEST_TO_VALIDATE):
        if learnt:
            choices.append(
                f"{situation}, or their near-duplicates or groups. They train, and do not validate."
            )
        return
    remedy = "Add new rows, or give them with --valid FILE."
    must_weigh = shape.source_members and not stated.get("blend", "members")
    if must_weigh or (learnt and (valid or folds)):
        raise PacelineError(
            f"{stated.place(('start_from', 'run'))}: {situation}, which leaves too few to "
            f"{'weigh its other models' if must_weigh else 'validate'} on. {remedy} To train the network "
            "alone and unscored, set data.valid=0."
        )
    if learnt:
        notices.warn(f"{situation}, so no score would be honest. {remedy}")


def members(shape: Shape, choices: list[str]) -> list[str]:
    """Return the models to fit, and say what becomes of those of a warm start's source."""
    chosen = _members(shape, choices)
    if kept := [name for name in shape.source_members if name in chosen]:
        choices.append(f"Fitting {quoted(kept)} anew, since only a network can go on from start_from.run.")
    if lost := [name for name in shape.source_members if name not in chosen]:
        notices.warn(
            f"start_from.run predicts with {quoted(lost)} too, which this run lacks, so it may do worse. "
            "To fit them again, list them in blend.members."
        )
    return chosen


def _members(shape: Shape, choices: list[str]) -> list[str]:
    stated = shape.stated
    is_validated = stated.get("data", "folds") or (
        shape.scorable_rows >= FEWEST_TO_VALIDATE
        if stated.get("data", "valid") is None
        else stated.get("data", "valid")
    )
    if listed := stated.get("blend", "members"):
        if set(listed) != {"network"} and not is_validated:
            raise PacelineError(
                f"{stated.place(('blend', 'members'))}: a blend's weights are fitted on held-out rows, and "
                "there are none. Add --folds 5, which still learns from every row."
            )
        return listed
    served = [name for name, kind in shape.heads.items() if HEADS[kind].is_blended]
    if (
        not served
        or (stated.get("pretrained") and shape.of_heads("text"))
        or not all(INPUTS[kind].is_blended for kind in shape.inputs.values())
    ):
        return ["network"]
    if _studies_network(shape) or not is_validated:
        reason = "its design is stated" if is_validated else "nothing is held out to weigh a blend on"
        choices.append(f"Training the network alone, since {reason} (blend.members).")
        return ["network"]
    has_columns = len(shape.tabular) > len(shape.of_type("vector")) or len(shape.of_type("text")) in (2, 3)
    # Each class needs a linear model of its own, and a tree in each round. The network shares its work,
    # but cannot stand in for the linear model on long texts.
    if shape.outputs > (1000 if any(map(shape.is_long, shape.texts)) else shape.pick(100, 300, 1000)):
        choices.append("Training the network alone, since there are so many classes (blend.members).")
        return ["network"]
    wants_trees = shape.outputs <= shape.pick(8, 12, 30) or "trees" in shape.source_members
    trees = ["trees"] if has_columns and wants_trees else []
    choices.append(f"Blending the network{', trees' * bool(trees)} and a linear model (blend.members).")
    return ["network", *trees, "linear"]


def settings(shape: Shape, data: Values) -> Values:
    """`data` is what `validation` chose."""
    leaves = round(min(64, max(4, shape.rows**0.5 / 4)))
    trees = {"rate": shape.pick(0.15, 0.07, 0.03), "rounds": shape.pick(300, 1000, 3000), "leaves": leaves}
    refit = data.get("valid", 0) > 0.03 and shape.is_blend and shape.preset != "fast"
    refit = refit or bool(data.get("valid") and shape.stated.get("data", "time"))
    return {"members": list(shape.members), "refit": refit, "trees": trees}


def _studies_network(shape: Shape) -> bool:
    values = shape.stated.values
    # A warm start from an ensemble must fit its other models again, or it would lose what they add.
    transfer = () if shape.source_members else ("start_from", "freeze")
    sections = any(values.get(name) for name in ("recipe", "trunk", *transfer))
    chooses_model = ("name", "revision") if values.get("pretrained") else ()
    parts = any(
        key[0] in ("inputs", "heads")
        and key[2:3] in (("encoder",), ("layer",))
        and key[-1] not in chooses_model
        for key in flattened(values)
    )
    return sections or parts or bool(loading.named_code(values))
