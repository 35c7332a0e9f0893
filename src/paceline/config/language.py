"""Define the settings of a language model."""

from typing import Annotated, Literal

from pydantic import Field

from paceline.config.encoders import FromHub
from paceline.config.section import Count, NonNegative, Positive, Section, Share


class Recurrent(Section):
    """The network: an embedding, a recurrent stack and an output layer."""

    type: Literal["lstm", "gru"] = "lstm"
    hidden: Count = 256
    """The hidden size of each layer."""
    embedding: Count | None = None
    """The size of each token embedding. By default, `hidden`."""
    layers: Count = 1
    """The number of recurrent layers."""
    tied: bool = True
    """Tie the output layer's weights to the embedding. Without `normalize`, the last layer then has the
    embedding's size."""
    normalize: bool = True
    """Apply layer normalisation to the embedding and the stack's output, and project that output to the
    embedding's size."""
    sparse: bool = False
    """Update only the embedding rows that a step uses. With plain SGD this changes only the speed."""
    init: Positive | None = None
    """Initialise every weight uniformly within plus or minus this. By default the output starts at the token
    frequencies, and each matrix is scaled to its size."""
    dropout: Share = 0.0
    """The dropout rate on the embedding and on each layer's output."""
    input_dropout: Share | None = None
    """The dropout rate on the embedding, instead of `dropout`."""
    hidden_dropout: Share | None = None
    """The dropout rate between layers, instead of `dropout`."""
    locked_dropout: bool = False
    """Use one dropout mask for a whole window (variational dropout)."""
    embedding_dropout: Share = 0.0
    """The fraction of the vocabulary whose input embeddings are zeroed in each step."""
    weight_drop: Share = 0.0
    """The dropout rate on the hidden-to-hidden weights (DropConnect)."""
    activation_penalty: NonNegative = 0.0
    """Activation regularisation: the weight in the loss of the last layer's mean squared output."""
    slowness_penalty: NonNegative = 0.0
    """Temporal activation regularisation: the weight in the loss of that output's mean squared change from
    token to token."""


class Causal(FromHub):
    """A causal language model from the transformers library, with its own tokenizer."""

    tune: Literal["adapters", "all"] | Count = "adapters"
    """The part to fine-tune: low-rank `adapters` (LoRA), `all`, or this many final blocks."""


class Language(Section):
    """A language model, used instead of `inputs` and `heads`."""

    tokenizer: Literal["word", "char", "bpe", "pretrained"] = "word"
    """`word` splits on white space and ends each line with `<eos>`. `char` and `bpe` keep every character. By
    default it is chosen to suit the text. A pretrained model has its own."""
    vocabulary: Annotated[int, Field(ge=3)] | None = None
    """The maximum vocabulary size. Rarer words become `<unk>`, and the metrics include the cost of spelling
    them out. For `bpe`, the default is 8,000."""
    min_count: Count = 1
    """Words or characters that occur fewer times than this in training become `<unk>`."""
    window: Count = 32
    """The number of tokens from each stream in a step. An LSTM's state is carried over, but backpropagation
    is truncated at the window's edge."""
    sampled_words: Count | None = None
    """Use a sampled softmax in training, over a step's targets and about this many other words. Evaluation
    uses all words."""
    ngrams: Annotated[int, Field(ge=2, le=8)] | None = None
    """Interpolate the network with a Kneser-Ney n-gram model of this order, with weights fitted on the
    validation text."""
    recent: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """With `ngrams`, add a cache that raises the probability of the rare tokens, bigrams and trigrams among
    this many recent tokens. Those in the last quarter count for more, and those up to four times as far back
    for less."""
    model: Annotated[Recurrent | Causal, Field(discriminator="type")] = Field(default_factory=Recurrent)
