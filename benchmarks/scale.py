"""Memory and preparation time at ten times the data, and the cost of a checkpoint. It needs Linux.

    python -m benchmarks.scale [rows] [tokens] [images] [checkpoints] [--fraction 1]

Each command runs in a fresh process on one thread, with an empty cache. Private memory is the peak of
RssAnon, which leaves out mapped files. Preparation is all that comes between the imports and the first step.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SAMPLE_SECONDS = 0.02
BLOCK = 100_000
WORDS = np.array([f"w{number}" for number in range(5_000)], object)
DEFAULT_INTERVAL_SECONDS = 60


def sentences(chance, count, length):
    frequencies = 1 / np.arange(1, len(WORDS) + 1)
    words = chance.choice(WORDS, (count, length), p=frequencies / frequencies.sum())
    return map(" ".join, words.tolist())


def write_rows(folder, count, chance):
    with (folder / "rows.csv").open("w") as file:
        file.write("price,count,town,note,label\n")
        for start in range(0, count, BLOCK):
            size = min(BLOCK, count - start)
            numbers = (chance.integers(limit, size=size).tolist() for limit in (100_000, 100, 50))
            file.writelines(
                f"{cents / 100},{number},town{town},{note},{'abc'[(number + town) // 50]}\n"
                for cents, number, town, note in zip(*numbers, sentences(chance, size, 4), strict=True)
            )
    small = [
        "inputs.note.encoder={type: ngrams, width: 16, characters: 0}",
        "trunk={hidden: [32], members: 1}",
        "blend={members: [network, trees, linear], trees: {rounds: 20}}",
    ]
    return [folder / "rows.csv", "--target", "label", "--valid", "0.1", *small]


def write_tokens(folder, count, chance):
    with (folder / "corpus.txt").open("w") as file:
        for start in range(0, count // 20, BLOCK):  # a line's end is its twentieth token
            file.writelines(line + "\n" for line in sentences(chance, min(BLOCK, count // 20 - start), 19))
    small = ["language.tokenizer=word", "language.model.hidden=32", "language.model.embedding=32"]
    return [folder / "corpus.txt", "--language", "--valid", "0.005", *small]


def write_images(folder, count, chance):
    from PIL import Image

    for label in range(4):
        (folder / "images" / f"class{label}").mkdir(parents=True)
        for number in range(count // 4):
            picture = Image.fromarray(chance.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((64, 64))
            picture.save(folder / "images" / f"class{label}" / f"{number}.jpg")
    small = ["inputs.image.size=64", "inputs.image.encoder={type: cnn, channels: [4, 8]}"]
    return [folder / "images", "--target", "label", "--valid", "0.1", *small]


KINDS = {
    "rows": (write_rows, 5_000_000),
    "tokens": (write_tokens, 100_000_000),
    "images": (write_images, 20_000),
}


def run_timed(arguments):
    """In the measured process. Its last line of output gives the times of preparation."""
    from paceline.cli.main import run
    from paceline.process import tune_process

    tune_process()
    from paceline.language import training as language_setup  # noqa: F401
    from paceline.rows.ensemble import network_training as row_setup  # noqa: F401
    from paceline.run.trainer import NetworkTrainer
    from paceline.workflows import train as verb  # noqa: F401

    times, train = {}, NetworkTrainer.train
    cpu, wall = time.process_time(), time.perf_counter()

    def timed(*arguments):
        times.update(cpu=time.process_time() - cpu, wall=time.perf_counter() - wall)
        train(*arguments)

    NetworkTrainer.train = timed
    code = run(arguments)
    print(json.dumps(times))
    sys.exit(code)


def private_memory(pid):
    """In KB, with that of its children."""
    resident = int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children"))
    return resident + sum(map(private_memory, children.split()))


def peak_memory(process):
    """Wait for the process, and return the peak of its private memory in MB."""
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(OSError, TypeError):  # it has just ended
            peak = max(peak, private_memory(process.pid))
        time.sleep(SAMPLE_SECONDS)
    return peak * 1024 / 1e6


def measure(arguments, cache):
    """The peak of private memory in MB, and the times of preparation."""
    program = "import sys; from benchmarks.scale import run_timed; run_timed(sys.argv[1:])"
    environment = os.environ | {"PACELINE_CACHE": str(cache), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-c", program, *map(str, arguments)]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        peak = peak_memory(process)
        output.seek(0)
        lines = output.read().splitlines()
    if process.returncode:
        sys.exit("\n".join(lines))
    return peak, json.loads(lines[-1])


def compare_sizes(kind, fraction):
    write, most = KINDS[kind]
    results = []
    for count in (round(most * fraction / 10), round(most * fraction)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            source = write(folder, count, np.random.default_rng(0))
            train = ["train", *source, "--out", folder / "run", "train.steps=20", "evaluate.every=20"]
            memory, times = measure([*train, "machine.device=cpu"], folder / "cache")
            results.append({"train MB": memory, "prepare CPU s": times["cpu"], "prepare s": times["wall"]})
            if kind != "tokens":  # one stream of that length would take hours
                evaluate = ["evaluate", folder / "run", source[0], "machine.device=cpu"]
                results[-1]["evaluate MB"] = measure(evaluate, folder / "cache")[0]
        print(
            f"{count:>12,} {kind}: " + ", ".join(f"{v:.1f} {k}" for k, v in results[-1].items()), flush=True
        )
    small, large = results
    print(f"{'ratio':>12} {kind}: " + ", ".join(f"{large[key] / small[key]:.2f} {key}" for key in small))


def time_checkpoints(parameters):
    """Of a model under AdamW whose best weights are not its last, which makes the largest checkpoint."""
    import torch

    import paceline
    from paceline.engine.loop import Loop

    class Wide(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.ParameterList(torch.randn(parameters // 10) for _ in range(10))

        def step(self, batch, carry):
            return {"loss": (sum(weight.sum() for weight in self.weights) if self.training else 0.0, 1)}, None

    pauses, totals, save = [], [], Loop._save

    def timed(loop):
        thread, process = time.thread_time(), time.process_time()
        save(loop)
        pauses.append(time.thread_time() - thread)
        loop.outputs.checkpoints.wait()
        totals.append(time.process_time() - process)

    Loop._save = timed
    with tempfile.TemporaryDirectory() as out:
        settings = {"checkpoint.every": 1, "machine.threads": 1, "machine.device": "cpu"}
        paceline.fit(Wide(), [{}], valid=[{}], out=out, steps=6, overrides=settings)
        size = sum(file.stat().st_size for file in Path(out, "checkpoints", "step-000006").iterdir())
    Loop._save = save
    pause, total = (statistics.median(seconds[1:]) for seconds in (pauses, totals))
    print(
        f"{parameters:>12,} parameters, {size / 1e6:.0f} MB: the loop pauses for {pause:.3f} CPU s "
        f"({pause / DEFAULT_INTERVAL_SECONDS:.2%} of the interval); with the writer's thread, {total:.3f} "
        f"({total / DEFAULT_INTERVAL_SECONDS:.2%})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=[*KINDS, "checkpoints"])
    parser.add_argument("--fraction", type=float, default=1.0, help="of the full sizes, for a quick look")
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part == "checkpoints":
            for parameters in (1_000_000, 5_000_000, 20_000_000):
                time_checkpoints(round(parameters * arguments.fraction))
        else:
            compare_sizes(part, arguments.fraction)


if __name__ == "__main__":
    main()
