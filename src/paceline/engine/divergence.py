"""Explaining why training keeps producing losses or gradients that are not finite."""

import contextlib
import math

from paceline.engine import pytree
from paceline.engine.evaluation import evaluating
from paceline.engine.state import Progress
from paceline.engine.stepper import Stepper, as_sums
from paceline.engine.task import Batch, Batches
from paceline.errors import PacelineError, quote_all

MAX_SKIPPED_IN_A_ROW = 10


def explain(stepper: Stepper, batches: Batches, batch: Batch, progress: Progress) -> PacelineError:
    """Build the error for a diverged run, trying each row of `batch` alone to find those at fault."""
    names: dict[str, None] = {}
    bad_rows: list[int] = []
    rows, step = 0, progress.steps_completed
    # A model that cannot run one row alone still gets the rest of the message.
    with evaluating(stepper.model), contextlib.suppress(PacelineError, RuntimeError):
        rows = pytree.count_rows(batch)
        for row in range(rows):
            single = pytree.to_device(pytree.slice_rows(batch, row, row + 1), stepper.placement.device)
            sums = as_sums(stepper.model.step(single, None)[0])
            if non_finite := [name for name, (total, _) in sums.items() if not math.isfinite(total)]:
                names |= dict.fromkeys(non_finite)
                bad_rows.append(row)

    epoch, index = divmod(step - 1, len(batches))
    shown = bad_rows or list(range(rows))
    if name_rows := getattr(batches, "name_rows", None):
        where = name_rows(epoch, index, shown)
    else:
        where = f"rows {', '.join(map(str, shown[:10]))} of batch {index} in epoch {epoch} (all from 0)"
    heads = [name.removesuffix("/loss") for name in names if name.endswith("/loss")]
    what = f"the loss of head {quote_all(heads)}" if heads else "the loss" if bad_rows else "the gradient"
    remedy = (
        "Check those rows for extreme or undefined values."
        if 0 < len(bad_rows) < rows
        else "Lower train.optimizer.lr or set train.clip, in a new run folder; or check the data's scale."
    )
    return PacelineError(
        f"Step {step:,}: {what} is not finite for {where}. The last {progress.skipped_in_a_row} steps were "
        f"skipped for this reason, and none of them changed the weights. {remedy}"
    )
