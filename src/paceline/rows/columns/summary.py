"""What the defaults for a table are chosen from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from paceline.config.user_config import Stated, Values, lookup
from paceline.rows.columns.row_chunk import Piece

if TYPE_CHECKING:
    from paceline.data.profile.table import ColumnProfile, TableProfile

T = TypeVar("T")

NAME_LENGTH = 40
LONG_TEXT = 400
"""Characters. Beyond this, word order adds little to n-grams and costs much."""
TUNED_FROM = 2_000
"""Rows. On fewer, tuning a pretrained encoder adds little to its frozen features in folds."""


@dataclass(frozen=True)
class Shape:
    profile: "TableProfile"
    stated: Stated
    before: Values
    """The settings of the run that a warm start begins with."""
    first_rows: Callable[[], Piece]
    sample: Callable[[list[str]], Piece]
    """Some columns of rows from all over the file."""
    preset: str
    inputs: dict[str, str]
    heads: dict[str, str]
    """With `inputs`: the type of each column."""
    tabular: list[str]
    """The inputs that train as a table does."""
    texts: list[str]
    members: tuple[str, ...] = ("network",)
    folds: int = 1
    unseen_rows: int | None = None
    """In a warm start: how many rows its source did not learn, if that is known. Only they can validate."""
    source_members: tuple[str, ...] = ()
    """In a warm start: the models besides the network that its source predicts with."""

    @property
    def is_blend(self) -> bool:
        return self.members != ("network",)

    @property
    def rows(self) -> int:
        return self.profile.rows

    @property
    def scorable_rows(self) -> int:
        return self.rows if self.unseen_rows is None else self.unseen_rows

    @property
    def outputs(self) -> int:
        return sum(
            1 if kind == "number" else len(self.column(name).values) or 1 for name, kind in self.heads.items()
        )

    @property
    def is_table(self) -> bool:
        """Whether any text that it has is only names and codes."""
        others = (self.column(name).mean_length for name in self.inputs if name not in self.tabular)
        return (
            bool(self.tabular) and max(others, default=0) < NAME_LENGTH and "text" not in self.heads.values()
        )

    @property
    def suits_folds(self) -> bool:
        """A table's network is cheap. Any other is trained in folds only if a hold-out would be tiny."""
        most = self.pick(5_000, 50_000, 100_000) if self.is_table else self.pick(1_000, 2_000, 5_000)
        if self.stated.get("pretrained") and not self.is_table:
            most = TUNED_FROM if self.preset == "best" else self.pick(1_000, 20_000, 0)
        return self.rows <= most and "text" not in self.heads.values()

    @property
    def default_folds(self) -> int | None:
        """The folds to cross-validate in, or None if a hold-out is enough."""
        if self.is_blend:
            return self.pick(3, 5, 8) if self.suits_folds else None
        images = [name for name in self.inputs if name not in (*self.tabular, *self.texts)]
        if not images or "text" in self.heads.values() or self.rows > self.pick(1_000, 1_000, 2_000):
            return None
        encoders = [self.stated_encoder(name) for name in images]
        if all(enc.get("type") == "pretrained" and enc.get("tune", "none") == "none" for enc in encoders):
            return 5  # the folds share the encoder's features
        return self.pick(3, 3, 5)  # k folds take k - 1 times as long as one network

    @property
    def tunes_pretrained(self) -> bool:
        return self.preset == "best" and not self.is_table and (self.rows > TUNED_FROM or not self.is_blend)

    def column(self, name: str) -> "ColumnProfile":
        return self.profile.columns[name]

    def is_long(self, name: str) -> bool:
        return self.column(name).mean_length > LONG_TEXT

    def of_type(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.inputs.items() if kind in kinds]

    def of_heads(self, kind: str) -> list[str]:
        return [name for name, own in self.heads.items() if own == kind]

    def source_of(self, head: str) -> str | None:
        """The input that a text head writes from."""
        longest = max(self.texts, key=lambda text: self.column(text).mean_length, default=None)
        return self.stated.get("heads", head, "source") or longest

    def reader_of_pair(self, name: str) -> str | None:
        """The input whose pretrained encoder reads this one too, where there are just two texts."""
        texts = self.texts
        if (
            not self.stated.get("pretrained")
            or len(texts) != 2
            or self.is_table
            or self.before
            or self.of_heads("text")
        ):
            return None
        first, second = sorted(texts, key=lambda text: bool(self.stated.get("inputs", text, "encoder")))
        own = self.stated.get("inputs", second, "encoder") or {}
        reads = own.get("type", "pretrained") == "pretrained" and own.get("pair", first) == first
        return second if name == first and reads and not self.stated.get("inputs", first, "encoder") else None

    def pick(self, fast: T, balanced: T, best: T) -> T:
        return {"fast": fast, "balanced": balanced, "best": best}[self.preset]

    def stated_encoder(self, name: str) -> Values:
        """With the source's under it in a warm start, and the type that `pretrained` asks for under both."""
        stated, before = self.stated, lookup(self.before, ("inputs", name, "encoder")) or {}
        own = stated.get("inputs", name, "encoder") or {}
        is_asked = stated.get("pretrained") and not self.reader_of_pair(name)
        implied = {"type": "pretrained"} if is_asked or "name" in own else {}
        return implied | (before if own.get("type") in (None, before.get("type")) else {}) | own

    def length(
        self, epochs: float, batch_size: int, fewest_steps: int, usual_rows: int, batches: int = 20
    ) -> Values:
        """`epochs` suit up to `usual_rows`.

        More rows need fewer passes, and few rows more, in at least so many `batches`.
        """
        while batch_size > 16 and self.rows < batches * batch_size:
            batch_size //= 2
        epochs = max(min(1, epochs), epochs * min(1, usual_rows / self.rows) ** 0.6)
        epochs = max(epochs, min(8 * epochs, fewest_steps * batch_size / self.rows))
        return {"epochs": round(epochs) or epochs, "batch_size": batch_size}
