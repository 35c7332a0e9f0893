"""Whether what Paceline says about its models holds on new data. None of it is timed.

python -m benchmarks.decisions [later] [recall] [intervals] [flips]
"""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import paceline
from benchmarks import harness
from paceline.workflows.audit import audit

FLIPPED_SHARE = 0.05


def trained(file, target, scratch, preset="balanced", **data):
    out = tempfile.mkdtemp(dir=scratch)
    run = paceline.train({"data": {"train": str(file), **data}, "heads": [target]}, preset=preset, out=out)
    return run, out


def later(data, scratch):
    harness.show_header("Split", "Preset", "Validation RMSE", "RMSE on later weeks", "Covered at 90%")
    file, target = data / "walmart/later.csv", "Weekly_Sales"
    for time, preset in ((None, "balanced"), ("Date", "fast"), ("Date", "balanced"), ("Date", "best")):
        run, _ = trained(data / "walmart/train.csv", target, scratch, preset, test=str(file), time=time)
        rows = run.model.predict(file, interval=0.9, as_frame=True)
        covered = rows[target].astype(float).between(rows[f"{target}_low"], rows[f"{target}_high"])
        errors = (f"{scores['heads'][target]['rmse']:,.0f}" for scores in (run.valid, run.test))
        harness.show_row("By time" if time else "Random", preset, *errors, f"{covered.mean():.1%}")


def recall(data, scratch):
    harness.show_header("Set", "Test recall for `recall>=0.8`", "Its standard error", "Precision")
    for name, target in (("telco-churn", "Churn"), ("amazon-access", "ACTION")):
        _, out = trained(data / "suite" / name / "train.csv", target, scratch)
        test = data / "suite" / name / "test.csv"
        scores = paceline.load(out, overrides={f"heads.{target}.threshold": "recall>=0.8"}).evaluate(test)
        error = (0.8 * 0.2 / pd.read_csv(test)[target].value_counts().min()) ** 0.5
        head = scores["heads"][target]
        harness.show_row(f"`{name}`", f"{head['recall']:.3f}", f"{error:.3f}", f"{head['precision']:.3f}")


def intervals(data, scratch):
    """The constant width is the narrowest that covers 90% of the test rows themselves."""
    harness.show_header("Set", "Covered at 90%", "Of the highest fifth", "Mean width", "A constant width")
    for name, target in (("diamonds", "price"), ("bike-sharing", "cnt"), ("ames-housing", "SalePrice")):
        _, out = trained(data / "suite" / name / "train.csv", target, scratch)
        rows = pd.DataFrame(paceline.load(out).predict(data / "suite" / name / "test.csv", interval=0.9))
        truth, predicted, low, high = (
            rows[target + end].astype(float) for end in ("", "_predicted", "_low", "_high")
        )
        covered, is_high = (low <= truth) & (truth <= high), predicted > predicted.quantile(0.8)
        widths = (high - low).mean(), 2 * (truth - predicted).abs().quantile(0.9)
        harness.show_row(
            f"`{name}`",
            f"{covered.mean():.1%}",
            f"{covered[is_high].mean():.1%}",
            *(f"{width:,.0f}" for width in widths),
        )


def flips(data, scratch):
    harness.show_header("Set", "Labels changed", "Of those, among as many rows at the top of `audit`")
    random, intents = np.random.default_rng(0), pd.read_csv(data / "clinc150/train.csv")[["text", "intent"]]
    intents = intents[intents["intent"].isin(random.choice(intents["intent"].unique(), 20, replace=False))]
    letters = pd.read_csv(data / "suite/letter/train.csv")
    for name, rows, target, count in (
        ("clinc150", intents, "intent", 1000),
        ("letter", letters, "letter", 5000),
    ):
        rows = rows.sample(count, random_state=0).reset_index(drop=True)
        flipped = random.choice(count, round(FLIPPED_SHARE * count), replace=False)
        for row in flipped:
            rows.loc[row, target] = random.choice(sorted(set(rows[target]) - {rows.loc[row, target]}))
        rows.to_csv(scratch / f"{name}.csv", index=False)
        _, out = trained(scratch / f"{name}.csv", target, scratch)
        top = [int(place.rpartition(":")[2]) - 2 for place in audit(out)["place"].to_pylist()[: len(flipped)]]
        harness.show_row(f"`{name}`, {count:,} rows", len(flipped), len(set(top) & set(flipped)))


def main():
    cases = {case.__name__: case for case in (later, recall, intervals, flips)}
    options = harness.options(__doc__, cases)
    logging.getLogger("paceline").setLevel(logging.ERROR)
    for name in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](options.data, Path(scratch))


if __name__ == "__main__":
    main()
