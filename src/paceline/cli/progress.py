"""Showing a run's progress: a bar on a terminal, and plain lines elsewhere."""

import math
import sys
import time
from typing import Any

from paceline.cli.console import number, tell
from paceline.engine.jobs import Watcher
from paceline.engine.records import Record
from paceline.errors import duration, shorten

LINE_SECONDS = 15.0
BAR_SECONDS = 0.2
_HEADLINES = ("perplexity", "accuracy", "micro_f1", "rmse", "rouge_1")


class Display(Watcher):
    def __init__(self) -> None:
        self._bar: Any = None

    def started(self, progress: Any, steps_per_epoch: int, unit: str) -> None:
        self._unit, self._per_epoch, self._first_step = unit, steps_per_epoch, progress.steps_completed
        self._began = self._shown = time.monotonic()
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
            self._bar = Progress(
                *columns,
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task("", total=progress.total_steps, completed=progress.steps_completed)
            self._bar.start()

    def stepped(self, progress: Any) -> None:
        now = time.monotonic()
        if now - self._shown < (BAR_SECONDS if self._bar else LINE_SECONDS):
            return
        self._shown, step = now, progress.steps_completed
        left = (now - self._began) / (step - self._first_step) * (progress.total_steps - step)
        loss = progress.smoothed_loss
        fit = (
            f"loss {number(loss)}"
            if self._unit == "rows" or loss is None
            else f"perplexity {math.exp(min(loss, 30)):,.2f}"
        )
        status = f"{fit}, {progress.items_per_second:,.0f} {self._unit}/s, {duration(left)} left"
        if self._bar:
            self._bar.update(0, completed=step, description=status, refresh=True)
        else:
            tell(f"step {step:,} of {progress.total_steps:,}: {status}")

    def recorded(self, record: Record) -> None:
        metrics = record["metrics"]
        if record["split"] == "sample":
            tell(f"  sample: {shorten(metrics['text'], 100)}")
        elif record["split"] in ("valid", "train_sample"):
            shown = [name for name in metrics if name == "loss" or name.endswith(_HEADLINES)][:5]
            scores = ", ".join(f"{name} {number(metrics[name])}" for name in shown)
            tell(f"epoch {record['step'] / self._per_epoch:.3g}, {record['split']}: {scores}")

    def stopped(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
