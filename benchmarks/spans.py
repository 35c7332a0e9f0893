"""Exact-match F1 and CPU seconds of the spans head, beside a CRF and spaCy, on one core.

    python -m benchmarks.spans wnut17 snips --data DIR --contenders paceline crf

Paceline reads the raw text, and is timed as a whole process with a cold cache. Its rate is its export's.
The peers need python-crfsuite and spaCy, in this Python or in the one that --peers-python names.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import harness, span_peers

SETS = ("wnut17", "snips", "atis", "mit-restaurant")
FLAGS = {
    "paceline": "",
    "pretrained": "--pretrained",
    "intent": "--target intent heads.intent.type=category",
}


def run_paceline(contender: str, data: Path, name: str, split: str, folder: Path) -> harness.Result:
    import paceline

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    files, began = f"{data / name}/train.jsonl.gz --valid {data / name}/valid.jsonl.gz", cpu_seconds()
    flags = f"--target entities {FLAGS[contender]} --out run --json machine.threads=1"
    harness.process("paceline", f"train {files} {flags}", folder)
    seconds, rows = cpu_seconds() - began, span_peers.read(data / name / f"{split}.jsonl.gz")
    texts, one_core = [row["text"] for row in rows], {"machine.threads": 1}
    predicted = paceline.load(folder / "run", overrides=one_core).predict(texts)
    spans = [{"entities": row["entities_predicted"]} for row in predicted]
    result = span_peers.score(rows, spans) | {"seconds": round(seconds, 1)}
    if contender == "intent":
        right = sum(
            row["intent"] == guess["intent_predicted"] for row, guess in zip(rows, predicted, strict=True)
        )
        return result | {"intent_accuracy": round(100 * right / len(rows), 2)}
    if contender == "pretrained":
        return result
    harness.process("paceline", "export run -o export --json", folder)
    export = paceline.load(folder / "export", overrides=one_core)
    export.predict(texts[:1])
    began = time.process_time()
    exported = [{"entities": row["entities_predicted"]} for row in export.predict(texts)]
    rate = sum(len(text.split()) for text in texts) / (time.process_time() - began)
    return result | {
        "words_per_second": round(rate),
        "export_agreement": span_peers.score(spans, exported)["f1"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--data", type=Path, default=os.environ.get("PACELINE_DATA"), help="it holds spans/")
    parser.add_argument("--contenders", nargs="+", choices=[*FLAGS, *span_peers.PEERS], default=["paceline"])
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="tune on valid")
    parser.add_argument("--peers-python", default=sys.executable)
    parser.add_argument("--spacy-seconds", default="100", help="when spaCy's training is stopped")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs")
    options = parser.parse_args()
    data = options.data.resolve() / "spans"
    for name in options.sets:
        for contender in options.contenders:
            with tempfile.TemporaryDirectory() as temporary:
                (folder := Path(options.keep or temporary, f"{name}-{contender}")).mkdir(parents=True)
                if contender in span_peers.PEERS:
                    arguments = [span_peers.__file__, contender, data, name, folder / "predicted.jsonl"]
                    subprocess.run([options.peers_python, *arguments, options.spacy_seconds], check=True)
                elif contender != "intent" or name in ("snips", "atis"):
                    result = run_paceline(contender, data, name, options.split, folder)
                    print(json.dumps({"set": name, "contender": contender} | result), flush=True)


if __name__ == "__main__":
    main()
