"""What training needs from each kind of model: its data made ready, its network, and its scores."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from paceline.config.schema import Config
from paceline.rows.dataset import Sources

if TYPE_CHECKING:
    from torch import nn

    from paceline.engine.devices import Placement
    from paceline.engine.ranks import Ranks
    from paceline.engine.task import Batches

Files = dict[str, bytes]


@dataclass(frozen=True)
class Scores:
    result: dict[str, Any]
    """As `evaluate` gives it."""
    metrics: dict[str, Any]
    """The same, flat, as `metrics.jsonl` holds it."""
    fitted: dict[str, Any] = field(default_factory=dict)
    is_exact: bool = True
    details: Any = None
    """What the report is made from."""


class Setup(Protocol):
    kind: str
    unit: str
    config: Config
    files: Files
    """The model's files, but for its weights."""
    splits: list[str]
    """Those that can be scored: some of "valid", "test" and "train_sample"."""

    def build(self, fresh: bool) -> "nn.Module":
        """Unless `fresh`, its weights are about to be overwritten."""

    def batches(self, model: "nn.Module", placement: "Placement") -> "Batches": ...

    def score(
        self, model: "nn.Module", split: str, ranks: "Ranks", fitted: dict[str, Any] | None, final: bool
    ) -> Scores:
        """With `fitted` None, that is fitted on this split first."""

    def samplers(self, model: "nn.Module") -> dict[str, Callable[[], dict[str, Any]]]:
        """More records for each validation."""

    def analyse(self, model: "nn.Module", scores: dict[str, Scores]) -> dict[str, Any]:
        """The report's account of the delivered model."""


def prepare(config: Config, sources: Sources, files: Files | None = None) -> Setup:
    """With `files` from a checkpoint, the vocabularies are taken from those and not fitted again."""
    if config.language:
        from paceline.language.training import LanguageSetup

        return LanguageSetup(config, sources, files)
    from paceline.rows.training import RowSetup

    return RowSetup(config, sources, files)
