"""Measure what follows training: drift, a threshold by cost, and a quantized export.

    python -m benchmarks.after_training [drift] [million] [cost] [quantize] [--keep FOLDER]

PACELINE_DATA names the folder of public data sets. With --keep, a second call reuses the first one's runs.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import paceline

DATA = Path(os.environ["PACELINE_DATA"])
LINEAR = {"preset": "fast", "overrides": {"blend.members": ["linear"]}, "progress": False}
# A forked child's peak memory starts at its parent's, so this small process stands between.
PRINT_PEAK = """import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "paceline", *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"""


def break_column(cells: pd.Series, kind: str) -> Iterator[tuple[str, pd.Series]]:
    yield "emptied", pd.Series("", cells.index)
    if kind == "number":
        numbers = pd.to_numeric(cells, errors="coerce")
        for name, changed in (("rescaled", numbers * 10), ("shifted", numbers + numbers.std() / 2)):
            yield name, cells.where(numbers.isna() | (changed == numbers), changed.astype(str))
    elif kind != "date":
        yield "recoded", cells.map(lambda cell: cell and f"k_{cell}" if kind == "category" else cell[::-1])


def drift(folder: Path) -> None:
    """Train on a random half of each set, and check the other half as it is and with each input broken."""
    for entry in json.loads((DATA / "suite/index.json").read_text()):
        if not entry.get("classes") and not entry["kind"].startswith("table"):
            continue
        rows = pd.read_csv(DATA / "suite" / entry["name"] / "train.csv", dtype=str, keep_default_na=False)
        half = rows.sample(frac=0.5, random_state=0)
        run = paceline.train(half, target=entry["target"], out=folder / entry["name"], **LINEAR)
        inputs = json.loads((run.path / "run.json").read_text())["settings"]["inputs"]
        others = rows.drop(half.index)
        result, others, tried, missed = run.model.drift(others), others.head(2000), 0, []
        found = result["drifted"] + [name for name, head in result["predictions"].items() if head["drifted"]]
        for name, settings in inputs.items():
            for change, cells in break_column(others[name], settings["type"]):
                tried += 1
                if run.model.drift(others.assign(**{name: cells}))["drifted"] != [name]:
                    missed.append(f"{name} {change} in {(cells != others[name]).mean():.1%} of rows")
        print(f"{entry['name']}: {found or 'nothing'} between halves; of {tried} changes, missed {missed}")


def million(folder: Path) -> None:
    """Time `drift` and `predict` as whole processes, and read their peak memory."""
    source, export = DATA / "suite/diamonds/train.csv", folder / "export"
    if not export.exists():
        paceline.export(paceline.train(source, target="price", preset="fast", out=folder / "run"), export)
    for count in (250_000, 1_000_000):
        if not (file := folder / f"{count}.csv").exists():
            pd.read_csv(source).sample(count, replace=True, random_state=0).to_csv(file, index=False)
        for verb, more in (("predict", ["-o", folder / "out.csv"]), ("drift", [])):
            start, command = time.perf_counter(), [sys.executable, "-c", PRINT_PEAK, verb, export, file]
            peak = int(subprocess.run([*command, *more], check=True, capture_output=True).stdout)
            print(f"{verb}, {count:,} rows: {time.perf_counter() - start:.1f} s, {peak} MB")


def cost(folder: Path) -> None:
    """Compare the chosen threshold's cost on 30% of the claims with that of the best one in hindsight."""
    claims = pd.concat(map(pd.read_csv, sorted(DATA.glob("claims/*.gz"))), ignore_index=True)
    target = "FraudFound_P"
    ratios: dict[int, list[float]] = {5: [], 10: [], 20: [], 50: []}
    for seed in range(4):
        train = claims.sample(frac=0.7, random_state=seed)
        test = claims.drop(train.index)
        run = paceline.train(train, target=target, exclude="PolicyNumber", out=folder / str(seed))
        ranked = test[target].to_numpy()[np.argsort(-run.model.probabilities(test)[target][:, 1])]
        for miss, found in ratios.items():
            costs = miss * (ranked.sum() - ranked.cumsum()) + (1 - ranked).cumsum()
            best = float(min(miss * ranked.sum(), costs.min()))
            model = paceline.load(run, overrides={f"heads.{target}.threshold": f"cost={miss}"})
            found.append(round(model.evaluate(test)["heads"][target]["cost"] * len(test) / best, 3))
    print(*(f"cost={miss}: {found} times the best" for miss, found in ratios.items()), sep="\n")


def quantize(folder: Path) -> None:
    """Export a MiniLM classifier of TREC in both ways, and let them take turns at the test questions."""
    test, exports = pd.read_csv(DATA / "trec/test.csv"), [folder / "float32", folder / "int8"]
    if not exports[1].exists():
        options = {"target": "coarse", "inputs": "question", "pretrained": True}
        run = paceline.train(DATA / "trec/train.csv", out=folder / "run", **options)
        for export in exports:
            paceline.export(run, export, quantize=export == exports[1])
    models = {export: paceline.load(export) for export in exports}
    seconds: dict[Path, list[float]] = {export: [] for export in exports}
    hits: Counter[Path] = Counter()
    for first in range(0, len(test), 50):
        for export, model in models.items():
            for row in test[first : first + 50].itertuples():
                start = time.perf_counter()
                hits[export] += model.predict([row.question])[0]["coarse_predicted"] == row.coarse
                seconds[export].append(time.perf_counter() - start)
    for export in exports:
        size, median = sum(f.stat().st_size for f in export.rglob("*")), statistics.median(seconds[export])
        print(f"{export.name}: {size / 1e6:.1f} MB, {1000 * median:.2f} ms, {hits[export] / len(test):.1%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (drift, million, cost, quantize)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    logging.getLogger("paceline").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts:
            (folder := (arguments.keep or Path(scratch)) / name).mkdir(parents=True, exist_ok=True)
            parts[name](folder)
