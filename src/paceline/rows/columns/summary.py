"""The summary of the data and the user's config from which the defaults are chosen."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from paceline.config.user_config import UserConfig, Values, lookup
from paceline.rows.columns.presets import MIN_FINETUNING_ROWS, Preset
from paceline.rows.columns.row_chunk import RowChunk

if TYPE_CHECKING:
    from paceline.data.profile.table import ColumnProfile, TableProfile

SMALL_TABLE = 2_500
"""Up to this many rows, each fit gains much from more of them, and more folds cost little."""
NAME_LENGTH = 40
LONG_TEXT = 400
"""The length in characters beyond which word order adds little to n-grams and costs much."""


@dataclass(frozen=True)
class DataSummary:
    """The facts about the training data and the user's config that the defaults depend on."""

    profile: "TableProfile"
    user_config: UserConfig
    """The settings that the user gave."""
    before: Values
    """The settings of the run that a warm start begins with."""
    first_rows: Callable[[], RowChunk]
    sample: Callable[[list[str]], RowChunk]
    """A function that returns the named columns of rows sampled from all over the file."""
    preset: Preset
    inputs: dict[str, str]
    heads: dict[str, str]
    """The type of each head, as `inputs` has the type of each input."""
    tabular: list[str]
    """The names of the inputs that use the tabular training defaults."""
    texts: list[str]
    members: tuple[str, ...] = ("network",)
    folds: int = 1
    unseen_rows: int | None = None
    """How many rows a warm start's source did not train on, if known. Only they can validate."""
    source_members: tuple[str, ...] = ()
    """The models besides the network in the ensemble of a warm start's source."""

    @property
    def is_blend(self) -> bool:
        """Whether the run trains any model other than the network."""
        return self.members != ("network",)

    @property
    def rows(self) -> int:
        return self.profile.rows

    @property
    def scorable_rows(self) -> int:
        """The number of rows that may be used for validation."""
        return self.rows if self.unseen_rows is None else self.unseen_rows

    @property
    def outputs(self) -> int:
        """The total number of model outputs: one for each class or regression target."""
        return sum(
            1 if kind == "number" else len(self.column(name).values) or 1 for name, kind in self.heads.items()
        )

    @property
    def is_table(self) -> bool:
        """Whether the data is tabular, with no text longer than names and codes."""
        text_lengths = (self.column(name).mean_length for name in self.inputs if name not in self.tabular)
        has_prose = max(text_lengths, default=0) >= NAME_LENGTH or "text" in self.heads.values()
        return bool(self.tabular) and not has_prose and not self.profile.span_sources

    @property
    def suits_folds(self) -> bool:
        """Whether the data is small enough to cross-validate.

        A tabular network is cheap. Any other is cross-validated only if a hold-out set would be tiny.
        """
        if self.is_table:
            max_rows = self.preset.table_max_rows_for_folds
        elif self.user_config.get("pretrained"):
            max_rows = self.preset.pretrained_max_rows_for_folds
        else:
            max_rows = self.preset.other_max_rows_for_folds
        return self.rows <= max_rows and "text" not in self.heads.values()

    @property
    def default_folds(self) -> int | None:
        """The number of cross-validation folds, or None if a hold-out set is enough."""
        if self.is_blend and self.is_table and self.rows <= SMALL_TABLE:
            return self.preset.small_table_folds
        if self.is_blend:
            affordable = self.preset.ensemble_folds * self.preset.table_rows_for_all_folds // self.rows
            return min(self.preset.ensemble_folds, max(3, affordable)) if self.suits_folds else None
        images = [name for name in self.inputs if name not in (*self.tabular, *self.texts)]
        if not images or "text" in self.heads.values() or self.rows > self.preset.image_max_rows_for_folds:
            return None
        encoders = [self.configured_encoder(name) for name in images]
        if all(enc.get("type") == "pretrained" and enc.get("tune", "none") == "none" for enc in encoders):
            return 5  # the folds share the encoder's features
        return self.preset.image_folds

    @property
    def tunes_pretrained(self) -> bool:
        """Whether a pretrained text encoder is fine-tuned by default."""
        is_worthwhile = self.rows > MIN_FINETUNING_ROWS or not self.is_blend
        return self.preset.finetunes_text and not self.is_table and is_worthwhile

    def column(self, name: str) -> "ColumnProfile":
        return self.profile.columns[name]

    def is_long(self, name: str) -> bool:
        """Return whether a column's mean text length is above `LONG_TEXT`."""
        return self.column(name).mean_length > LONG_TEXT

    def of_type(self, *kinds: str) -> list[str]:
        """Return the names of the inputs that have any of these types."""
        return [name for name, kind in self.inputs.items() if kind in kinds]

    def heads_of_type(self, kind: str) -> list[str]:
        """Return the names of the heads of this type."""
        return [name for name, head_type in self.heads.items() if head_type == kind]

    def source_of(self, head: str) -> str | None:
        """Return the input that a text head generates from, which by default is the longest text."""
        longest = max(self.texts, key=lambda text: self.column(text).mean_length, default=None)
        return self.user_config.get("heads", head, "source") or longest

    def pair_encoder_input(self, name: str) -> str | None:
        """Return the other text input, if its pretrained encoder reads this one too as a sentence pair."""
        settings = self.user_config
        is_ruled_out = self.is_table or self.before or self.heads_of_type("text") or self.profile.span_sources
        if not settings.get("pretrained") or len(self.texts) != 2 or is_ruled_out:
            return None
        encoders = {text: settings.get("inputs", text, "encoder") or {} for text in self.texts}
        first, second = sorted(encoders, key=lambda text: bool(encoders[text]))
        encoder = encoders[second]
        reads_pair = encoder.get("type", "pretrained") == "pretrained" and encoder.get("pair", first) == first
        return second if name == first and reads_pair and not encoders[first] else None

    def configured_encoder(self, name: str) -> Values:
        """Return the encoder settings that are already decided for an input.

        The user's settings override those of a warm start's source, which override the type that the
        `pretrained` option implies.
        """
        user_config, source_encoder = self.user_config, lookup(self.before, ("inputs", name, "encoder")) or {}
        user_encoder = user_config.get("inputs", name, "encoder") or {}
        wants_pretrained = user_config.get("pretrained") and not self.pair_encoder_input(name)
        implied = {"type": "tagger"} if name in self.profile.span_sources else {}
        implied |= {"type": "pretrained"} if wants_pretrained or "name" in user_encoder else {}
        keeps_type = user_encoder.get("type") in (None, source_encoder.get("type"))
        return implied | (source_encoder if keeps_type else {}) | user_encoder

    def length(
        self, epochs: float, batch_size: int, min_steps: int, reference_rows: int, batches: int = 20
    ) -> Values:
        """Return the `epochs` and `batch_size` settings, scaled to the number of rows.

        `epochs` suits up to `reference_rows`. More rows get fewer epochs, and few rows get more, to approach
        `min_steps`. The batch size shrinks so that an epoch has at least `batches` batches.
        """
        while batch_size > 16 and self.rows < batches * batch_size:
            batch_size //= 2
        epochs = max(min(1, epochs), epochs * min(1, reference_rows / self.rows) ** 0.6)
        epochs = max(epochs, min(8 * epochs, min_steps * batch_size / self.rows))
        return {"epochs": round(epochs) or epochs, "batch_size": batch_size}
