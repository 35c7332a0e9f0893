"""How much sooner Paceline's whole process reaches a score than the plain loop's training alone does.

The plain loop's time is its known number of epochs to that score, at its rate measured in the same run.
"""

from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import harness


@dataclass(frozen=True)
class Case:
    plain: str
    plain_steps: int
    plain_items: int
    """Epochs times the items in one."""
    arguments: str
    metric: str
    goal: float
    files: tuple[str, ...]
    """The first is the one that the goal is for."""


PTB = "ptb/ptb.train.txt --language --valid ptb/ptb.valid.txt"
PTB_FILES = ("ptb/ptb.valid.txt", "ptb/ptb.test.txt")
CASES = {
    "ptb-fast": Case("word-lm", 60, 5 * 929_589, f"{PTB} --preset fast", "perplexity", 121.39, PTB_FILES),
    "ptb-balanced": Case(
        "word-lm", 60, 5 * 929_589, f"{PTB} --preset balanced", "perplexity", 121.39, PTB_FILES
    ),
    "ptb-best": Case(
        "word-lm-medium", 12, 39 * 929_589, f"{PTB} --preset best", "perplexity", 86.16, PTB_FILES
    ),
    "clinc150": Case(
        *("text", 120, 10 * 15_000),
        "clinc150/train.csv --input text --target intent --target domain --preset fast",
        *("intent/accuracy", 0.9, ("clinc150/test.csv",)),
    ),
    "bbc": Case(
        *("document", 25, 7 * 1461),
        "bbc/train.csv --input article --target topic --preset fast",
        *("topic/accuracy", 0.923, ("bbc/test.csv",)),
    ),
    "fashion-mnist": Case(
        *("image", 80, 8 * 60_000),
        "fashion-mnist/train.npz --target label --preset fast",
        *("label/accuracy", 0.92, ("fashion-mnist/test.npz",)),
    ),
}


TAKE_MINUTES = ("ptb-balanced", "ptb-best")
"""These get one turn."""
PLOT = Path(__file__).parent.parent / "docs/images/time-to-quality.png"
PLAIN_PERPLEXITIES = (184, 147, 136, 131, 120.3)
"""After each of the first epochs of `plain.py word-lm`."""


def plot(results: dict[str, tuple[float, float, float]]) -> None:
    """From each preset's plain seconds, own seconds and perplexity."""
    from matplotlib.figure import Figure

    figure = Figure((7, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    small, medium = results["fast"][0], results["best"][0]
    times = [small * epoch / len(PLAIN_PERPLEXITIES) for epoch in range(1, len(PLAIN_PERPLEXITIES) + 1)]
    axes.plot(
        *zip(*(result[1:] for result in results.values()), strict=True), "o-", label="Paceline's presets"
    )
    axes.plot(times, PLAIN_PERPLEXITIES, "s-", color="gray", label="Plain loop, small recipe, by epoch")
    axes.plot(
        medium, CASES["ptb-best"].goal, "D", color="black", label="Plain loop, medium recipe (projected)"
    )
    for preset, (_, *point) in results.items():
        axes.annotate(preset, point, xytext=(5, 6), textcoords="offset points")
    axes.set(xscale="log", xlabel="Seconds", ylabel="Validation perplexity", title="Penn Treebank")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend()
    figure.savefig(PLOT)


def main() -> None:
    options = harness.options(__doc__, CASES)
    harness.show_header("Case", "Goal", "Reached", "Plain seconds", "Paceline's", "Times sooner")
    presets = {}
    with harness.data_folder(options.data) as folder:
        for name in options.cases:
            case, rates, runs = CASES[name], [], []
            for turn in range(1 if name in TAKE_MINUTES else options.repeats):
                rates.append(harness.plain_rate(case.plain, case.plain_steps, folder, options.device))
                # A run repeats exactly, so one turn's scores are those of all.
                runs.append(harness.train(case.arguments, folder, options.device, () if turn else case.files))
            plain = case.plain_items / median(rate["items_per_second"] for rate in rates)
            ours = median(run["wall"] for run in runs)
            reached = " / ".join(f"{scores[case.metric]:.4g}" for scores in runs[0]["scores"])
            harness.show_row(name, case.goal, reached, f"{plain:,.0f}", f"{ours:.1f}", f"{plain / ours:.1f}")
            if name.startswith("ptb-"):
                presets[name.removeprefix("ptb-")] = plain, ours, runs[0]["scores"][0][case.metric]
    if len(presets) == 3:
        plot(presets)


if __name__ == "__main__":
    main()
