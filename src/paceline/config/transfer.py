"""Define the settings for transfer learning: starting from another run, and freezing part of a model.

A pattern is a tensor's name, a dotted prefix of one such as `encoders.body`, or either with `*` in it.
"""

from pydantic import Field

from paceline.config.section import Section


class StartFrom(Section):
    """Warm-start from another run's vocabularies, network and weights. That run is left unchanged."""

    run: str
    """The other run's folder, or its model folder."""
    load: list[str] = Field(default_factory=lambda: ["*"])
    """Name patterns of the tensors to load, such as `encoders.body`. Heads keep the classes that both runs
    share."""
    skip: list[str] = Field(default_factory=list)
    """Name patterns of the tensors not to load."""
    keep_classes: bool = False
    """Give each head the classes that it has in that run too, even those that the new rows lack."""


class Freeze(Section):
    """The parts of the model that are frozen in training."""

    all_but: list[str] | None = None
    """Train only the tensors that match these patterns, such as `heads`."""
    statistics: bool = False
    """Keep the encoders in evaluation mode: no dropout, and no new batch statistics."""
