"""Define the settings of the ensemble and of its models other than the network."""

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
    leaves: Annotated[int, Field(ge=2, le=4096)] = 31
    """The maximum number of leaves in a tree."""
    min_rows: Count = 4
    """The minimum number of rows in a leaf."""
    crosses: Annotated[int, Field(ge=0)] = 16
    """The maximum number of feature crosses: pairs of high-cardinality categories that get their own count
    and target encoding."""
    formulas: Annotated[int, Field(ge=0)] = 0
    """The maximum number of ratios, products, differences and sums of numbers that screening keeps."""
    column_sets: Annotated[int, Field(ge=0)] = 0
    """The maximum number of sets of two to five columns whose combined values are target encoded. Up to five
    are searched for, and any others are random."""


class FeatureTrees(Trees):
    """Small boosted trees with random thresholds, on the columns and on features generated from them."""

    min_rows: Count = 2
    """The minimum number of rows in a leaf."""
    formulas: Annotated[int, Field(ge=0)] = 60
    """The maximum number of ratios, products, differences and sums of numbers that screening keeps."""
    column_sets: Annotated[int, Field(ge=0)] = 20
    """The maximum number of sets of columns that are target encoded."""


class DeepTrees(Trees):
    """Large boosted trees, each of whose splits is the best of a random few."""

    min_rows: Count = 2
    """The minimum number of rows in a leaf."""


class ExtraTrees(Section):
    """Extremely randomised trees, whose predictions are averaged."""

    trees: Count = 30
    """The number of trees in each fold's forest."""
    min_rows: Annotated[int, Field(ge=2)] = 2
    """The minimum number of rows in a leaf."""


class Ridge(Section):
    """Ridge regression on standardised numbers and one-hot categories, solved exactly."""

    penalty: Positive | None = None
    """The L2 penalty. By default, the one from 1e-6 to 1e5 with the least out-of-fold error."""


class Linear(Section):
    """A linear model on n-grams, categories and bins of each number's range."""

    penalty: Positive = 1.0
    """The L2 penalty on the weights, relative to a loss that is summed over rows."""


class Blend(Section):
    """The ensemble of models. Each target's ensemble weights are fitted on held-out rows."""

    # A member may bring a section of its own, which is checked when the run is planned.
    model_config = ConfigDict(extra="allow")

    members: Annotated[list[str], Field(min_length=1)] = ["network"]
    """The models in the ensemble, from `network` and the sections below. By default they depend on the data
    and the preset, unless you set an encoder, a trunk, a recipe or a custom class. Without `network`, the run
    has none and needs no torch, unless a text head or a pretrained encoder does."""
    audition: bool = False
    """Stop the network early, at the first of `train.restarts`, unless it clearly improves the ensemble."""
    memory_gb: Positive = 1.0
    """The memory for fitting the models other than the network. If the rows need more, they are sampled."""
    rows: Count | None = None
    """The maximum number of rows that those models train on."""
    refit: bool = False
    """Refit the models other than the network with the validation rows included, and keep those as the
    final models. With `data.time`, the network is refitted too."""
    trees: Trees = Field(default_factory=Trees)
    feature_trees: FeatureTrees = Field(default_factory=FeatureTrees)
    deep_trees: DeepTrees = Field(default_factory=DeepTrees)
    extra_trees: ExtraTrees = Field(default_factory=ExtraTrees)
    linear: Linear = Field(default_factory=Linear)
    ridge: Ridge = Field(default_factory=Ridge)
