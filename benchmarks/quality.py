"""Default settings against the strong cheap peers: mean test scores over seeds, and whole-process time."""

from dataclasses import dataclass
from statistics import mean, median

from benchmarks import harness


@dataclass(frozen=True)
class Case:
    peer: str
    columns: str
    has_valid: bool = False
    peer_options: str = ""


CASES = {
    "clinc150": Case("tf-idf", "--input text --target intent --target domain", True),
    "trec": Case("tf-idf", "--input question --target coarse --target fine"),
    "bbc": Case("tf-idf", "--input article --target topic", True),
    "goemotions": Case("tf-idf", "--input text --target emotions", True, "--multilabel goemotions/valid.csv"),
    "adult": Case("lightgbm", "--target income"),
    "california-housing": Case("lightgbm", "--target median_house_value"),
}


def main() -> None:
    options = harness.options(__doc__, CASES)
    harness.show_header(
        "Data", "Score", "Peer", "Paceline", "Each seed", "Peer's seconds", "Paceline's", "Ratio"
    )
    with harness.data_folder(options.data) as folder:
        for name in options.cases:
            case, peers, runs = CASES[name], [], []
            train, test = f"{name}/train.csv", f"{name}/test.csv"
            valid = f"--valid {name}/valid.csv" if case.has_valid else ""
            for seed in range(options.repeats):
                peers.append(
                    harness.process(
                        "benchmarks.peers",
                        f"{case.peer} {train} {test} {case.columns} {case.peer_options}",
                        folder,
                    )
                )
                runs.append(
                    harness.train(
                        f"{train} {case.columns} {valid} --test {test} train.seed={seed}",
                        folder,
                        options.device,
                    )
                )
            peer, ours = (median(run["wall"] for run in side) for side in (peers, runs))
            for metric in [key for key in peers[0] if key != "wall"]:
                scores = [harness.flat(run["test"])[metric] for run in runs]
                shown = [_shown(score) for score in (peers[0][metric], mean(scores))]
                seeds = ", ".join(map(_shown, scores))
                harness.show_row(
                    name, metric, *shown, seeds, f"{peer:.1f}", f"{ours:.1f}", f"{ours / peer:.1f}"
                )


def _shown(score: float) -> str:
    return f"{score:.4f}" if score <= 1 else f"{score:,.0f}"


if __name__ == "__main__":
    main()
