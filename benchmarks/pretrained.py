"""What `--pretrained` gives for each job: test scores, and whole-process time with the model downloaded."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness, rivals, suite
from paceline.metrics.texts import rouge

TITLES = {
    "bbc": ("bbc", "article", "headline", "--valid bbc/valid.csv"),
    "scitldr": ("suite/scitldr", "abstract", "summary", ""),
}
CLASSES = ["ag-news", "hwu64", "tweet-emotion", "smsa-id", "germeval-de", "mrpc"]
SHOTS = 10


def paceline(options, arguments, scratch):
    """What it prints, and its seconds. Calls with the same `scratch` share a cache."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "paceline", *arguments.split(), "--json"],
        cwd=options.data,
        env=os.environ | {"PACELINE_CACHE": f"{scratch}/cache"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"paceline {arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout), time.perf_counter() - started


def train(options, arguments, scratch, out="run"):
    return paceline(
        options, f"train {arguments} machine.device={options.device} --out {scratch}/{out}", scratch
    )


def titles(options, scratch, name):
    folder, source, target, valid = TITLES[name]
    columns = f"--input {source} --target {target} heads.{target}.type=text"
    run, seconds = train(
        options, f"{folder}/train.csv {columns} {valid} --test {folder}/test.csv --pretrained", scratch
    )
    test = suite.read(options.data / folder / "test.csv")
    openings = test[source].str.split(r"(?<=[.!?])\s", n=1, regex=True).str[0]
    first = np.mean([rouge(*pair)[0] for pair in zip(test[target], openings, strict=True)])
    score = run["test"]["heads"][target]["rouge_1"]
    print(f"{name}: ROUGE-1 {score:.3f} in {seconds:.0f} s; the first sentence has {first:.3f}")
    test[:10].to_csv(f"{scratch}/ten.csv", index=False)
    for row in paceline(options, f"predict {scratch}/run {scratch}/ten.csv", scratch)[0]["predictions"]:
        harness.show_row(row[target], row[f"{target}_predicted"])


def shakespeare(options, scratch, name):
    corpus = "tinyshakespeare/input.txt --language --valid 0.1"
    run, seconds = train(options, f"{corpus} --pretrained", scratch)
    from_scratch, scratch_seconds = train(options, f"{corpus} language.tokenizer=char", scratch, "scratch")
    untuned, tuned, plain = (
        scores["bits_per_byte"] for scores in (run["untuned"], run["valid"], from_scratch["valid"])
    )
    print(
        f"Bits a byte: {untuned:.3f} untuned, {tuned:.3f} in {seconds:.0f} s; "
        f"from scratch {plain:.3f} in {scratch_seconds:.0f} s"
    )
    sample = paceline(options, f"generate {scratch}/run --prompt ROMEO: --temperature 0.7 --seed 1", scratch)[
        0
    ]
    print(sample["prompt"] + sample["text"])


def classes(options, scratch, name):
    name, _, preset = name.partition(":")
    entry = next(
        candidate
        for candidate in json.loads((options.data / "suite/index.json").read_text())
        if candidate["name"] == name
    )
    folder, target = options.data / "suite" / name, entry["target"]
    peer = suite.rival("TF-IDF", sys.executable, folder, Path(scratch))[0]
    baseline = suite.error(entry, suite.read(folder / "test.csv")[target], peer)
    columns = " ".join(f"--input {column}" for column in entry["inputs"]) + f" --target {target}"
    arguments = (
        f"suite/{name}/train.csv {columns} --test suite/{name}/test.csv --preset {preset or 'balanced'}"
    )
    run, seconds = train(options, f"{arguments} --pretrained", scratch)
    accuracy = run["test"]["heads"][target]["accuracy"]
    print(
        f"{name} {preset}: {accuracy:.2%}; error over TF-IDF {(1 - accuracy) / baseline:.3f}; {seconds:.0f} s"
    )


def few_shots(options, scratch, name):
    rows, labels, test, _ = rivals.load(options.data / "suite", "hwu64")
    truth = suite.read(options.data / "suite/hwu64/test.csv")["intent"]
    for seed in range(options.repeats):
        few = pd.concat([rows, labels], axis=1).groupby("intent").sample(SHOTS, random_state=seed)
        few.to_csv(f"{scratch}/few.csv", index=False)
        columns = "--input text --target intent --test suite/hwu64/test.csv --pretrained"
        run = train(options, f"{scratch}/few.csv {columns}", scratch, f"run-{seed}")[0]
        peer = rivals.minilm(few[["text"]], few["intent"], test, False).idxmax(axis=1)
        accuracy = run["test"]["heads"]["intent"]["accuracy"]
        print(f"{SHOTS} a class, draw {seed}: {accuracy:.2%}; the peer {(peer == truth).mean():.2%}")


def products(options, scratch, name):
    targets = " ".join(
        f"--target {target}" for target in ("gender", "masterCategory", "articleType", "baseColour")
    )
    arguments = (
        f"fashion-products/train.csv --input image {targets} --test fashion-products/test.csv --pretrained"
    )
    first, (run, second) = train(options, arguments, scratch, "first")[1], train(options, arguments, scratch)
    accuracies = [head["accuracy"] for head in run["test"]["heads"].values()]
    size = sum(file.stat().st_size for file in Path(scratch, "run").rglob("*") if file.is_file())
    print(f"fashion-products: {np.round(accuracies, 3)}, mean {np.mean(accuracies):.2%}")
    print(f"{first:.0f} s, and {second:.1f} s with the features cached; {size / 1e6:.0f} MB")


CASES = {
    **dict.fromkeys(TITLES, titles),
    "shakespeare": shakespeare,
    **dict.fromkeys([*CLASSES, *(f"{name}:best" for name in CLASSES)], classes),
    "few-shots": few_shots,
    "fashion-products": products,
}


def main():
    options = harness.options(__doc__, CASES)
    for name in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](options, scratch, name)


if __name__ == "__main__":
    main()
