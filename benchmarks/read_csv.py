"""Time Paceline's CSV reader against pyarrow's own, and measure its peak memory.

    python benchmarks/read_csv.py [--megabytes 1000] [--repeats 3]

Each reading runs in a fresh process. Paceline's time includes detection; neither includes imports.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def write_table(path: Path, megabytes: int) -> None:
    """Numbers, a date, a label and a sentence that needs quotes in about half the rows."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopé", k=rng.randint(2, 9))) for _ in range(5_000)]
    lines = []
    for row in range(20_000):
        text = " ".join(rng.choices(words, k=rng.randint(4, 20)))
        text = f'"{text}, {rng.choice(words)}"' if rng.random() < 0.5 else text
        day = f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
        lines.append(
            f"{row},{rng.uniform(0, 999):.2f},{rng.randint(0, 99)},{day},{text},{rng.choice(words[:9])}\n"
        )
    block = "".join(lines).encode()
    with path.open("wb") as file:
        file.write(b"id,price,count,day,text,label\n")
        while file.tell() < megabytes * 1e6:
            file.write(block)


def measure(reader: str, path: str) -> dict[str, float]:
    from pyarrow import csv

    from paceline.config.data import ReadOptions
    from paceline.data.read import open_table

    options = ReadOptions()
    start = time.perf_counter()
    rows = (
        csv.read_csv(path).num_rows
        if reader == "pyarrow"
        else sum(map(len, open_table(path, options).chunks()))
    )
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"rows": rows, "seconds": seconds, "peak_mb": peak / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return
    runs: dict[str, list[dict[str, float]]] = {"pyarrow": [], "paceline": []}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clean.csv"
        write_table(path, arguments.megabytes)
        for _ in range(arguments.repeats):
            for reader, results in runs.items():
                results.append(
                    json.loads(subprocess.check_output([sys.executable, __file__, "--measure", reader, path]))
                )
    assert len({run["rows"] for results in runs.values() for run in results}) == 1, "the row counts differ"
    best = {reader: min(run["seconds"] for run in results) for reader, results in runs.items()}
    for reader, results in runs.items():
        print(f"{reader:9} {best[reader]:6.2f} s   peak {max(run['peak_mb'] for run in results):6.0f} MB")
    print(
        f"ratio     {best['paceline'] / best['pyarrow']:6.2f}     ({arguments.megabytes} MB, "
        f"best of {arguments.repeats})"
    )


if __name__ == "__main__":
    main()
