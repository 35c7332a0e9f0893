"""The display of a run's progress, as a bar on a terminal and as plain lines elsewhere."""

import sys

from paceline.callbacks.bars import Status, TerminalBar
from paceline.cli.console import format_cell, print_notice
from paceline.engine.jobs import Watcher, Watchers
from paceline.engine.records import Record
from paceline.engine.state import Progress
from paceline.errors import shorten

_MAIN_METRICS = ("perplexity", "accuracy", "micro_f1", "f1", "rmse", "rouge_1")


def make_display() -> Watcher:
    """Return the command line's training callbacks, which show progress and each validation's scores."""
    return Watchers([make_progress_display(), _ValidationPrinter()])


def make_progress_display() -> Watcher:
    """Return a progress bar if stderr is a terminal, or else a callback that prints plain lines."""
    return TerminalBar() if sys.stderr.isatty() else _ProgressLines()


class _ProgressLines(Status):
    """A callback that prints a line of progress every 15 seconds, for logs."""

    seconds = 15.0

    def show(self, step: int, total: int, line: str) -> None:
        print_notice(f"step {step:,} of {total:,}: {line}")


class _ValidationPrinter(Watcher):
    """A callback that prints the main metrics of each validation, and each generated sample."""

    _steps_per_epoch = 0

    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        self._steps_per_epoch = steps_per_epoch

    def recorded(self, record: Record) -> None:
        metrics = record["metrics"]
        if record["split"] == "sample":
            print_notice(f"  sample: {shorten(metrics['text'], 100)}")
        elif record["split"] in ("valid", "train_sample") and self._steps_per_epoch:
            shown = [name for name in metrics if name == "loss" or name.endswith(_MAIN_METRICS)][:5]
            scores = ", ".join(f"{name} {format_cell(metrics[name])}" for name in shown)
            print_notice(f"epoch {record['step'] / self._steps_per_epoch:.3g}, {record['split']}: {scores}")
