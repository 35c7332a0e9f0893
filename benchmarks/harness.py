"""What the benchmarks share: the public data, and whole processes with a cold cache."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import plain

Result = dict[str, Any]


def options(description: str | None, cases: Iterable[str], repeats: int = 3) -> argparse.Namespace:
    cases = list(cases)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(cases)}; by default all")
    parser.add_argument("--data", type=Path, default=os.environ.get("PACELINE_DATA"))
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--device", default="cpu")
    parsed = parser.parse_args()
    if parsed.data is None:
        parser.error("name the folder of public data sets with --data or PACELINE_DATA")
    if unknown := set(parsed.cases) - set(cases):
        parser.error(f"there is no case {', '.join(unknown)}")
    parsed.cases, parsed.data = parsed.cases or cases, parsed.data.resolve()
    return parsed


@contextlib.contextmanager
def data_folder(public: Path) -> Iterator[Path]:
    """The public data sets, and beside them Fashion-MNIST as `.npz` files."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for entry in public.iterdir():
            (folder / entry.name).symlink_to(entry)
        if plain.FASHION_MNIST.exists() and not (folder / "fashion-mnist").exists():
            (folder / "fashion-mnist").mkdir()
            for split, prefix in (("train", "train"), ("test", "t10k")):
                pixels, labels = plain.fashion_mnist(prefix)
                np.savez(folder / "fashion-mnist" / split, image=pixels.reshape(-1, 28, 28), label=labels)
        yield folder


def process(module: str, arguments: str, folder: Path) -> Result:
    """The JSON that a module prints, with the whole process's seconds under `wall`."""
    with tempfile.TemporaryDirectory() as cache:
        root = Path(__file__).parent.parent
        variables = {"PACELINE_CACHE": cache, "PYTHONPATH": f"{root}{os.pathsep}{root / 'src'}"}
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", module, *arguments.split()],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        wall = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{module} {arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout) | {"wall": wall}


def plain_rate(workload: str, steps: int, folder: Path, device: str) -> Result:
    return process("benchmarks.plain", f"{workload} --data . --steps {steps} --device {device}", folder)


def train(arguments: str, folder: Path, device: str, scored: Iterable[str] = ()) -> Result:
    """A run from nothing. Each `scored` file is then given to `evaluate`, outside the time."""
    with tempfile.TemporaryDirectory() as out:
        run = process("paceline", f"train {arguments} machine.device={device} --out {out} --json", folder)
        return run | {
            "scores": [flat(process("paceline", f"evaluate {out} {file} --json", folder)) for file in scored]
        }


def flat(scores: Result) -> dict[str, float]:
    heads = scores.get("heads", {})
    return scores | {f"{head}/{name}": value for head in heads for name, value in heads[head].items()}


def show_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def show_header(*names: str) -> None:
    show_row(*names)
    print("|---" * len(names) + "|")
