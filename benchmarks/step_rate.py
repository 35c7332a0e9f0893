"""Items a second against the plain loop, with the same model, batch size and optimizer.

The sides take turns, and the medians are compared. Paceline's rate includes its first, slow steps.
"""

from pathlib import Path
from statistics import median

from benchmarks import harness

CONFIGS = Path(__file__).parent / "workloads"
# The plain loop's steps, Paceline's steps, and Paceline's arguments.
CASES = {
    "word-lm": (60, 200, "ptb/ptb.train.txt --recipe zaremba-small --valid 0"),
    "text": (120, 470, f"{CONFIGS}/text.yaml data.train=clinc150/train.csv"),
    "document": (25, 92, f"{CONFIGS}/document.yaml data.train=bbc/train.csv"),
    "image": (80, 250, f"{CONFIGS}/image.yaml data.train=fashion-mnist/train.npz"),
}


def main() -> None:
    options = harness.options(__doc__, CASES)
    harness.show_header("Workload", "Plain parameters", "Paceline's", "Plain items/s", "Paceline's", "Ratio")
    with harness.data_folder(options.data) as folder:
        for name in options.cases:
            plain_steps, steps, arguments = CASES[name]
            turns = [
                (
                    harness.plain_rate(name, plain_steps, folder, options.device),
                    harness.train(f"{arguments} train.steps={steps}", folder, options.device),
                )
                for _ in range(options.repeats)
            ]
            plain, ours = (
                median(run["items_per_second"] for run in side) for side in zip(*turns, strict=True)
            )
            sizes = [f"{run['parameters']:,}" for run in turns[0]]
            harness.show_row(f"`{name}`", *sizes, f"{plain:,.0f}", f"{ours:,.0f}", f"{ours / plain:.2f}")


if __name__ == "__main__":
    main()
