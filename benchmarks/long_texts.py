"""Long texts with many classes, cut from the public data, beside TF-IDF with an SVM.

speakers: about 600 characters of one person's lines in Tiny Shakespeare, to that person.
mixtures: six CLINC150 requests of one intent among 18 of any, to that intent.
"""

import argparse
import collections
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness, suite


def speakers(data, random):
    lines, rows = collections.defaultdict(str), []
    for speech in (data / "tinyshakespeare/input.txt").read_text().split("\n\n"):
        name, _, words = speech.strip().partition(":\n")
        lines[name] += " ".join(words.split()) + " "
        if len(lines[name]) >= 600:
            rows.append({"text": lines.pop(name), "label": name})
    rows = pd.DataFrame(rows).groupby("label").filter(lambda group: len(group) >= 8)
    is_test = random.random(len(rows)) < 0.3
    return rows[~is_test], rows[is_test]


def mixtures(data, random):
    def documents(split, each):
        requests = pd.read_csv(data / f"clinc150/{split}.csv")
        texts = requests["text"].to_numpy()
        return pd.DataFrame(
            {"text": ". ".join(random.permutation([*sentences, *random.choice(texts, 18)])), "label": intent}
            for intent, group in requests.groupby("intent")
            for sentences in group["text"].to_numpy()[: 6 * each].reshape(each, 6)
        )

    return documents("train", 16), documents("test", 5)


def main():
    cases = {case.__name__: case for case in (speakers, mixtures)}
    options, index = harness.options(__doc__, cases), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            (folder := Path(scratch, "suite", name)).mkdir(parents=True)
            train, test = cases[name](options.data, np.random.default_rng(0))
            train.to_csv(folder / "train.csv", index=False)
            test.to_csv(folder / "test.csv", index=False)
            classes = train["label"].nunique()
            print(f"{name}: {len(train):,} and {len(test):,} rows, {classes} classes")
            index.append(
                {"name": name, "kind": "text", "inputs": ["text"], "target": "label", "classes": classes}
            )
        Path(scratch, "suite", "index.json").write_text(json.dumps(index))
        everything = dict.fromkeys(("only", "rivals", "sets"))
        suite.contest("text", argparse.Namespace(data=Path(scratch), device=options.device, **everything))


if __name__ == "__main__":
    main()
