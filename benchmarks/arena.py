"""Each preset against TabArena's published results, on the same test rows.

The error is 1 - ROC AUC, log loss or RMSE. The win rate is the share of the published methods with a higher
error, averaged over the sets. Seconds are for the whole `train` process with an empty cache.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import harness, suite

PLOT = Path(__file__).parent.parent / "docs/images/tabarena.png"
PRESETS = {"fast": "fast", "balanced": "default", "best": "best"}
BASELINE = "GBM (default)"
LABELLED = {
    BASELINE: "LightGBM",
    "CAT (default)": "CatBoost",
    "GBM (tuned + ensemble)": "LightGBM, tuned",
    "AutoGluon 1.4 (best, 4h)": "AutoGluon best",
    "TABICLV2 (default)": "TabICLv2, on a GPU",
}


def measure(folder, entry, preset, device):
    """Return the test error and the seconds. It predicts from a copy of the test file without the target."""
    program, target = [sys.executable, "-m", "paceline"], entry["target"]
    train, test = (next(folder.glob(f"{part}.csv*")) for part in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        run, blind, out, cache = (Path(scratch, name) for name in ("run", "blind.csv", "out.csv", "cache"))
        settings = ["--target", target, "--preset", preset, f"machine.device={device}"]
        seconds = suite.timed([*program, "train", train, *settings, "--out", run], PACELINE_CACHE=str(cache))
        rows = suite.read(test)
        truth = rows.pop(target)
        rows.to_csv(blind, index=False)
        suite.timed(
            [*program, "predict", run, blind, "-o", out, *["--probabilities"] * bool(entry["classes"])]
        )
        predicted = pd.read_csv(out, low_memory=False)
    if not entry["classes"]:
        return np.sqrt(np.mean((truth.astype(float) - predicted[f"{target}_predicted"]) ** 2)), seconds
    prefix = f"{target}_probability_"
    probabilities = predicted.filter(like=prefix).rename(columns=lambda name: name.removeprefix(prefix))
    if entry["classes"] == 2:
        return 1 - roc_auc_score(truth == probabilities.columns[0], probabilities.iloc[:, 0]), seconds
    places = probabilities.columns.get_indexer(truth)
    of_truth = np.where(places >= 0, probabilities.to_numpy()[np.arange(len(truth)), places], 0)
    return -np.log(of_truth.clip(1e-15, 1)).mean(), seconds


def win_rate(errors, published):
    return (published.gt(errors, axis=0) + published.eq(errors, axis=0) / 2).to_numpy().mean()


def report(results, folder):
    """Print the tables and draw the plot. `results` maps a preset to a frame of errors and seconds by set."""
    table = pd.read_csv(folder / "published.csv").pivot(index="name", columns="method")
    published = table["error"].dropna(axis=1)
    methods = {name: table.xs(name, axis=1, level="method") for name in published} | results
    summary = pd.DataFrame(
        {
            name: {
                "win_rate": win_rate(figures.error, published),
                "error": np.exp(np.log(figures.error / published[BASELINE]).mean()),
                "seconds": figures.train_seconds.sum(),
            }
            for name, figures in methods.items()
        }
    ).T.sort_values("win_rate", ascending=False)
    print(summary.round(3).to_string())
    harness.show_header("Set", "LightGBM's error", *(PRESETS[preset] for preset in results))
    for name, baseline in published[BASELINE].items():
        cells = [f"{r.error[name] / baseline:.2f}, {r.train_seconds[name]:.1f} s" for r in results.values()]
        harness.show_row(f"`{name}`", f"{baseline:.4g}", *cells)
    if len(results) == len(PRESETS):
        plot(summary)


def plot(summary):
    from matplotlib.figure import Figure

    figure = Figure((8, 4.2), dpi=110, layout="constrained")
    axes, ours, others = figure.subplots(), summary.loc[list(PRESETS)], summary.drop(index=list(PRESETS))
    axes.plot(others.seconds, others.win_rate, ".", color="silver", label="Published, on other hardware")
    axes.plot(others.seconds[list(LABELLED)], others.win_rate[list(LABELLED)], "s", color="gray")
    axes.plot(ours.seconds, ours.win_rate, "o-", label="Paceline's presets, on two cores")
    for name, label in (LABELLED | PRESETS).items():
        point = summary.seconds[name], summary.win_rate[name]
        offset, side = ((-7, 2), "right") if name in PRESETS else ((6, -3), "left")
        axes.annotate(label, point, offset, textcoords="offset points", ha=side)
    axes.set(xscale="log", xlabel="Training seconds for the 16 tables", ylabel="Win rate", ylim=(0, 1))
    axes.legend(loc=(0.16, 0.01), frameon=False)
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PLOT)


def main():
    options = harness.options(__doc__, PRESETS)
    folder = options.data / "arena"
    entries = json.loads((folder / "index.json").read_bytes())
    results = {
        preset: pd.DataFrame(
            [measure(folder / entry["name"], entry, preset, options.device) for entry in entries],
            [entry["name"] for entry in entries],
            ["error", "train_seconds"],
        )
        for preset in options.cases
    }
    report(results, folder)


if __name__ == "__main__":
    main()
