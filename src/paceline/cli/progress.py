"""Showing a run's progress: a bar on a terminal, and plain lines elsewhere."""

import sys

from paceline.callbacks.bars import TerminalBar
from paceline.callbacks.status import Status
from paceline.cli.console import number, tell
from paceline.engine.jobs import Watcher, Watchers
from paceline.engine.records import Record
from paceline.engine.state import Progress
from paceline.errors import shorten

_HEADLINES = ("perplexity", "accuracy", "micro_f1", "rmse", "rouge_1")


class Display(Watchers):
    def __init__(self) -> None:
        super().__init__([bar_or_lines(), _Validations()])


def bar_or_lines() -> Watcher:
    return TerminalBar() if sys.stderr.isatty() else _Lines()


class _Lines(Status):
    seconds = 15.0

    def show(self, step: int, total: int, line: str) -> None:
        tell(f"step {step:,} of {total:,}: {line}")


class _Validations(Watcher):
    def started(self, progress: Progress, steps_per_epoch: int, unit: str) -> None:
        self._per_epoch = steps_per_epoch

    def recorded(self, record: Record) -> None:
        metrics = record["metrics"]
        if record["split"] == "sample":
            tell(f"  sample: {shorten(metrics['text'], 100)}")
        elif record["split"] in ("valid", "train_sample"):
            shown = [name for name in metrics if name == "loss" or name.endswith(_HEADLINES)][:5]
            scores = ", ".join(f"{name} {number(metrics[name])}" for name in shown)
            tell(f"epoch {record['step'] / self._per_epoch:.3g}, {record['split']}: {scores}")
