"""What the defaults for a table are chosen from."""

from dataclasses import dataclass
from typing import Any, TypeVar

from paceline.data.profile.table import ColumnProfile
from paceline.rows.dataset import Sources

T = TypeVar("T")


@dataclass(frozen=True)
class Shape:
    sources: Sources
    preset: str
    inputs: dict[str, str]
    heads: dict[str, str]
    """With `inputs`: the type of each column."""

    @property
    def rows(self) -> int:
        return self.sources.profile.rows

    @property
    def outputs(self) -> int:
        return sum(len(self.column(name).values) or 1 for name in self.heads)

    def column(self, name: str) -> ColumnProfile:
        return self.sources.profile.columns[name]

    def of_type(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.inputs.items() if kind in kinds]

    def pick(self, fast: T, balanced: T, best: T) -> T:
        return {"fast": fast, "balanced": balanced, "best": best}[self.preset]

    def stated_encoder(self, name: str) -> dict[str, Any]:
        """With the source's under it in a warm start, and the type that `pretrained` asks for under both."""
        stated, start = self.sources.stated, self.sources.start
        before = start.settings["inputs"].get(name, {}).get("encoder") or {} if start else {}
        own = stated.get("inputs", name, "encoder") or {}
        implied = {"type": "pretrained"} if stated.get("pretrained") or "name" in own else {}
        return implied | (before if own.get("type") in (None, before.get("type")) else {}) | own

    def length(self, epochs: float, batch_size: int, fewest_steps: int, usual_rows: int) -> dict[str, Any]:
        """`epochs` suit up to `usual_rows`.

        More rows need fewer passes, and few rows smaller batches and more.
        """
        while batch_size > 16 and self.rows < 20 * batch_size:
            batch_size //= 2
        epochs = max(min(1, epochs), epochs * min(1, usual_rows / self.rows) ** 0.6)
        epochs = max(epochs, min(8 * epochs, fewest_steps * batch_size / self.rows))
        return {"epochs": round(epochs) or epochs, "batch_size": batch_size}
