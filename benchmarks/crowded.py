"""How much a run slows beside a second one like it, and how much of the cores it uses alone."""

import os
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median

from benchmarks import harness
from paceline.process import usable_cores

CASES = {
    "table": "suite/diamonds/train.csv --target price",
    "text": "suite/hwu64/train.csv --target intent",
    "language": "ptb/ptb.train.txt --language --valid ptb/ptb.valid.txt --preset fast",
    "image": "fashion-mnist/test.npz --target label --preset fast",
}


def main():
    options = harness.options(__doc__, CASES)
    harness.show_header("Run", "Seconds alone", "Share of the cores", "Beside another", "Ratio")
    with harness.data_folder(options.data) as folder, ThreadPoolExecutor(2) as pool:

        def seconds(name):
            return harness.train(CASES[name], folder, options.device, ())["wall"]

        for name in options.cases:
            turns = []
            for _ in range(options.repeats):
                before, alone = sum(os.times()[2:4]), seconds(name)
                busy = (sum(os.times()[2:4]) - before) / alone / usable_cores()
                turns.append((alone, busy, mean(pool.map(seconds, [name] * 2))))
            alone, busy, beside = map(median, zip(*turns, strict=True))
            harness.show_row(name, f"{alone:.1f}", f"{busy:.0%}", f"{beside:.1f}", f"{beside / alone:.2f}")


if __name__ == "__main__":
    main()
