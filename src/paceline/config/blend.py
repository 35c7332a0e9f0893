"""Settings of the models that are blended with the network."""

from typing import Annotated, Literal

from pydantic import Field

from paceline.config.section import Count, Positive, Section

NETWORK = "network"
MemberName = Literal["network", "trees", "linear"]


class Trees(Section):
    """Boosted trees over numbers, dates and categories, fitted by LightGBM."""

    rounds: Count = 2000
    """The most trees for each score. Held-out rows decide when to stop."""
    rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    """The share of each tree's correction that is applied."""
    leaves: Annotated[int, Field(ge=2, le=255)] = 31
    """The most leaves in a tree."""
    min_rows: Count = 4
    """The fewest rows in a leaf."""
    crosses: Annotated[int, Field(ge=0)] = 16
    """The most pairs of large categories that get a count and a target mean of their own."""


class Linear(Section):
    """A linear model over n-grams, categories and pieces of each number's range."""

    penalty: Positive = 1.0
    """The L2 penalty on its weights, against a loss that is summed over rows."""


class Blend(Section):
    """The models whose scores are mixed. Each head's weights over them are fitted on held-out rows."""

    members: Annotated[list[MemberName], Field(min_length=1)] = ["network"]
    """Of `network`, `trees` and `linear`. By default the data and the preset choose, unless you state an
    encoder, a trunk, a recipe or a class of your own. A network that is left out is only trained briefly, and
    has no say in the heads that the others serve."""
    audition: bool = False
    """At the first of `train.restarts`, stop the network unless it makes the blend clearly better."""
    rows: Count = 100_000
    """Trees and the linear model learn from a sample of at most so many rows; fewer, if they are wide."""
    refit: bool = False
    """Fit trees and the linear model once more with the held-out share, and deliver those. With `data.time`,
    the network too."""
    trees: Trees = Field(default_factory=Trees)
    linear: Linear = Field(default_factory=Linear)
