"""Define the settings of the input columns and of the network's shared layers."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from paceline.config.encoders import Cnn, Custom, Hierarchical, ImageEncoder, Ngrams, TextEncoder
from paceline.config.section import Count, Section, Share


class TextInput(Section):
    """Text in any script."""

    type: Literal["text"] = "text"
    lowercase: bool = True
    """Ignore case."""
    encoder: TextEncoder = Field(default_factory=Ngrams)
    compared_with: list[str] = Field(default_factory=list)
    """Other text inputs. This text's overlap in wording with each of them is added as a feature."""


class DocumentInput(Section):
    """Text of many sentences. It differs from `text` in its default encoder."""

    type: Literal["document"] = "document"
    lowercase: bool = True
    """Ignore case."""
    encoder: TextEncoder = Field(default_factory=Hierarchical)


class Augment(Section):
    """Data augmentation: random changes to the training images."""

    crop: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The maximum shift of the random crop, as a fraction of each side."""
    flip: bool = False
    """Mirror half of the images, at random."""
    jitter: Share = 0.0
    """Colour jitter: the maximum change in brightness, contrast and saturation, as a fraction."""
    erase: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Random erasing: the fraction of images in which a rectangle is blanked."""
    mixup: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Mixup: the maximum weight with which another image and its labels are mixed in. The image must be the
    only input."""


class ImageInput(Section):
    """An image: a path or URL, a file's bytes, or an array of pixels."""

    type: Literal["image"] = "image"
    size: Count | Annotated[list[Count], Field(min_length=2, max_length=2)] = 64
    """The size of the image that the encoder receives: one side, or the height and width."""
    channels: Literal[1, 3] = 3
    """The number of channels: 1 for greyscale and 3 for colour."""
    resize: Literal["stretch", "crop", "pad"] = "stretch"
    """How an image with another aspect ratio is brought to that size."""
    raw_shape: Annotated[list[Count], Field(min_length=3, max_length=3)] | None = None
    """The height, width and channels of cells that hold raw bytes or a flat list of pixels."""
    augment: Augment = Field(default_factory=Augment)
    encoder: ImageEncoder = Field(default_factory=Cnn)

    @property
    def height_and_width(self) -> tuple[int, int]:
        return (self.size, self.size) if isinstance(self.size, int) else (self.size[0], self.size[1])


class NumberInput(Section):
    """A number, encoded as its rank among the training values and as a z-score."""

    type: Literal["number"] = "number"
    codes: bool = False
    """Also treat it as a category, as suits a store or product id. By default, integers are treated so if
    rows with the same value have far more similar labels than rows with neighbouring values."""


class DateInput(Section):
    """A date or time, encoded as the timestamp, the day of the year, the weekday and the time of day."""

    type: Literal["date"] = "date"
    compared_with: list[str] = Field(default_factory=list)
    """Other date inputs. The time between this date and each of them is added as a feature."""


class CategoryInput(Section):
    """A categorical column: one of a set of values."""

    type: Literal["category"] = "category"
    min_count: Count = 2
    """Values that occur fewer times than this in training share one embedding with unseen values."""


class VectorInput(Section):
    """A list of numbers of the same length in every row."""

    type: Literal["vector"] = "vector"
    encoder: Custom | None = None
    """A custom encoder. By default the standardised numbers go straight to the trunk."""


Input = Annotated[
    TextInput | DocumentInput | ImageInput | NumberInput | DateInput | CategoryInput | VectorInput,
    Field(discriminator="type"),
]


class Trunk(Section):
    """The layers that all heads share."""

    hidden: list[Count] = Field(default_factory=list)
    """The sizes of the hidden layers. With none, the heads read the encoders' outputs directly."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The dropout rate before each head and between layers."""
    members: Count = 1
    """The number of submodels in a cheap ensemble inside the network. They share the layers' weights, and
    each has its own scales and heads."""
    number_bins: Count = 32
    """The number of bins in each number's piecewise-linear embedding."""
    column_width: Count = 8
    """The size of the embedding of each number or category."""


def needs_frozen_features(inputs: Mapping[str, Input]) -> bool:
    """Return whether the ensemble needs the frozen features of a pretrained encoder."""
    return any(getattr(getattr(settings, "encoder", None), "blended", False) for settings in inputs.values())
