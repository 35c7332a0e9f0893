"""Settings of a language model."""

from typing import Annotated, Literal

from pydantic import Field

from paceline.config.encoders import FromHub
from paceline.config.section import Count, NonNegative, Positive, Section, Share


class Recurrent(Section):
    """The network: an embedding, a recurrent stack and an output layer."""

    type: Literal["lstm", "gru"] = "lstm"
    hidden: Count = 256
    """The width of each layer."""
    embedding: Count | None = None
    """The width of a token's vector. By default, `hidden`."""
    layers: Count = 1
    """Recurrent layers."""
    tied: bool = True
    """Use the embedding as the output layer. Without `normalize`, the last layer then has its width."""
    normalize: bool = True
    """Layer-normalise the embedding and the stack's output, and map that output to the embedding's width."""
    sparse: bool = False
    """Update only the embedding's rows that a step uses. With plain SGD this changes nothing but the
    speed."""
    init: Positive | None = None
    """Start every weight uniform within plus or minus this. By default the output starts at the tokens'
    frequencies, and each matrix is scaled to its size."""
    dropout: Share = 0.0
    """Dropout on the embedding and on each layer's output."""
    input_dropout: Share | None = None
    """In place of `dropout` on the embedding."""
    hidden_dropout: Share | None = None
    """In place of `dropout` between layers."""
    locked_dropout: bool = False
    """Keep one dropout mask for a whole window."""
    embedding_dropout: Share = 0.0
    """The share of the vocabulary whose input vectors are zeroed in each step."""
    weight_drop: Share = 0.0
    """Dropout on the hidden-to-hidden weights."""
    activation_penalty: NonNegative = 0.0
    """The weight of the last layer's mean square in the loss."""
    slowness_penalty: NonNegative = 0.0
    """The weight of the mean square of its change from token to token."""


class Causal(FromHub):
    """A causal model from the transformers library, with its own tokenizer."""

    tune: Literal["adapters", "all"] | Count = "adapters"
    """The part that is trained: low-rank `adapters`, `all`, or this many last blocks."""


class Language(Section):
    """A language model, in place of `inputs` and `heads`."""

    tokenizer: Literal["word", "char", "bpe", "pretrained"] = "word"
    """`word` splits on white space and ends each line with `<eos>`. `char` and `bpe` keep every character. By
    default it is chosen to suit the text. A pretrained model has its own."""
    vocabulary: Annotated[int, Field(ge=3)] | None = None
    """The most tokens to keep; rarer words become `<unk>`, and scores include their spelling. For
    `bpe`, 8,000 by default."""
    min_count: Count = 1
    """Words or characters that are rarer than this in training become `<unk>`."""
    window: Count = 32
    """Tokens of each stream in a step. An LSTM's state is carried on, but gradients stop at the window's
    edge."""
    sampled_words: Count | None = None
    """Train the softmax on a step's targets and about this many other words. Scoring uses all words."""
    ngrams: Annotated[int, Field(ge=2, le=8)] | None = None
    """Mix the network with a Kneser-Ney model of this order, in shares fitted on the validation text."""
    recent: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Beside `ngrams`, raise the chance of the rare tokens and the pairs among this many last tokens."""
    model: Annotated[Recurrent | Causal, Field(discriminator="type")] = Field(default_factory=Recurrent)
