"""Define the settings of the ensemble and of its tree and linear models."""

from typing import Annotated

from pydantic import ConfigDict, Field

from paceline.config.section import Count, Positive, Section

NETWORK = "network"


class Trees(Section):
    """Gradient-boosted trees on numbers, dates and categories, fitted by LightGBM."""

    rounds: Count = 2000
    """The maximum number of trees for each output. Early stopping on the validation rows decides how many are
    used."""
    rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    """The learning rate: the fraction of each tree's correction that is applied."""
    leaves: Annotated[int, Field(ge=2, le=255)] = 31
    """The maximum number of leaves in a tree."""
    min_rows: Count = 4
    """The minimum number of rows in a leaf."""
    crosses: Annotated[int, Field(ge=0)] = 16
    """The maximum number of feature crosses: pairs of high-cardinality categories that get their own count
    and target encoding."""


class Linear(Section):
    """A linear model on n-grams, categories and bins of each number's range."""

    penalty: Positive = 1.0
    """The L2 penalty on the weights, relative to a loss that is summed over rows."""


class Blend(Section):
    """The ensemble of models. Each target's ensemble weights are fitted on held-out rows."""

    # A member may bring a section of its own, which is checked when the run is planned.
    model_config = ConfigDict(extra="allow")

    members: Annotated[list[str], Field(min_length=1)] = ["network"]
    """The models in the ensemble, from `network`, `trees` and `linear`. By default they depend on the data
    and the preset, unless you set an encoder, a trunk, a recipe or a custom class. Without `network`, the run
    has none and needs no torch, unless a text head or a pretrained encoder does."""
    audition: bool = False
    """Stop the network early, at the first of `train.restarts`, unless it clearly improves the ensemble."""
    rows: Count = 100_000
    """The maximum number of rows sampled to train the trees and the linear model. Wide data gets fewer."""
    refit: bool = False
    """Refit the trees and the linear model with the validation rows included, and keep those as the final
    models. With `data.time`, the network is refitted too."""
    trees: Trees = Field(default_factory=Trees)
    linear: Linear = Field(default_factory=Linear)
