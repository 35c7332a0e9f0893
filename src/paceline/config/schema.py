"""Define the top level of the config."""

from typing import Literal

from pydantic import Field

from paceline.config.blend import Blend
from paceline.config.data import Data
from paceline.config.forecast import ForecastSettings
from paceline.config.heads import Calibrate, Head
from paceline.config.inputs import Input, Trunk
from paceline.config.language import Language
from paceline.config.periods import Duration
from paceline.config.search import Choices, Range
from paceline.config.training import EngineSettings
from paceline.config.transfer import Freeze, StartFrom


class Config(EngineSettings):
    """Every setting of a run. What you leave out comes from the recipe, and then from the data's shape."""

    data: Data
    inputs: dict[str, Input] = Field(default_factory=dict)
    """The input columns, by name."""
    heads: dict[str, Head] = Field(default_factory=dict)
    """The targets: the columns to predict, by name."""
    trunk: Trunk = Field(default_factory=Trunk)
    blend: Blend = Field(default_factory=Blend)
    language: Language | None = None
    forecast: ForecastSettings | None = None
    pretrained: bool = False
    """Start from pretrained models by default: for text and image inputs, text heads and language models."""
    start_from: StartFrom | None = None
    freeze: Freeze = Field(default_factory=Freeze)
    calibrate: Calibrate = Field(default_factory=Calibrate)
    recipe: str | None = None
    """A built-in set of settings to start from."""
    preset: Literal["fast", "balanced", "best"] = "balanced"
    """How the defaults trade time for quality."""
    budget: Duration | None = None
    """The time that training should take, such as `5m`. The numbers of steps and boosting rounds are chosen
    from it once, and the run records them."""
    search: dict[str, Range | Choices] = Field(default_factory=dict, exclude=True)
    """The hyperparameter search space that `tune` uses instead of its own: a list of values or a range for
    each dotted key. Other commands ignore it."""
