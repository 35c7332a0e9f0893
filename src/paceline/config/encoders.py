"""Settings of the networks that turn one input column into a vector."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from paceline.config.section import Count, Positive, Section, Share

CLASS_PATH = r"^[\w.]+:[\w.]+$"
Widths = Annotated[list[Count], Field(min_length=1)]


class Ngrams(Section):
    """A bag of word and character n-grams, weighted by TF-IDF."""

    type: Literal["ngrams"] = "ngrams"
    width: Count = 128
    """The width of an n-gram's vector."""
    words: Annotated[int, Field(ge=1, le=5)] = 2
    """The longest run of words."""
    characters: Annotated[int, Field(ge=0, le=8)] = 5
    """The longest run of characters within a word; 0 for none."""
    vocabulary: Count = 300_000
    """The most n-grams to keep, by the number of rows that hold them."""
    min_rows: Count = 1
    """Leave out n-grams that are in fewer training rows than this."""
    dropout: Share = 0.3
    """The share of a row's n-grams that is hidden in training."""
    rate: Positive = 1.0
    """Multiplies the learning rate of the n-grams' vectors."""


class WordEncoder(Section):
    """What the encoders that read words in order have in common."""

    embedding: Count = 128
    """The width of a word's vector."""
    hidden: Count = 128
    """The width of each direction of the LSTM."""
    vocabulary: Count = 50_000
    """The most words to keep."""
    min_count: Count = 1
    """Words that are rarer than this in training are unknown."""
    dropout: Share = 0.0
    """Dropout on the word vectors."""
    word_dropout: Share = 0.0
    """The share of words that is replaced by the unknown word in training."""
    sparse: bool = False
    """Update only the vectors of the words in each batch, which is faster with a large vocabulary."""
    rate: Positive = 1.0
    """Multiplies the learning rate of the word vectors."""
    vectors: str | None = None
    """A GloVe or word2vec text file to start the word vectors from. It sets `embedding`."""


class Lstm(WordEncoder):
    """A bidirectional LSTM, max-pooled over the words."""

    type: Literal["lstm"] = "lstm"
    layers: Count = 1
    """Stacked layers."""
    max_words: Count = 256
    """Later words are cut, with a notice."""


class Hierarchical(WordEncoder):
    """An LSTM over the words of each sentence, under an LSTM over the sentences."""

    type: Literal["hierarchical"] = "hierarchical"
    pooling: Literal["attention", "max"] = "attention"
    """How words make a sentence, and sentences a document. `predict --explain` needs `attention`."""
    max_sentences: Count = 50
    """Later sentences are cut, with a notice."""
    max_words: Count = 100
    """Later words of a sentence are cut, with a notice."""


class Hybrid(Section):
    """N-grams and an LSTM side by side. Each has its own heads and loss, and their scores are mixed."""

    type: Literal["hybrid"] = "hybrid"
    ngrams: Ngrams = Field(default_factory=Ngrams)
    lstm: Lstm = Field(default_factory=Lstm)


class Cnn(Section):
    """A small convolutional network. Each stage halves the image."""

    type: Literal["cnn"] = "cnn"
    channels: Widths = [32, 64]
    """The channels of each stage."""
    depth: Count = 1
    """Convolutions in each stage after the first, which has one."""
    pool_first: bool = True
    """Pool before batch normalisation instead of after it, which is faster."""
    dense: Annotated[int, Field(ge=0)] = 0
    """The width of a last, fully connected layer; 0 for none."""
    scale: Positive = 1.0
    """Multiplies its features. Below 1, the layer that reads them starts small and learns slowly."""


class ResNet(Section):
    """A residual network, averaged over the image at the end."""

    type: Literal["resnet"] = "resnet"
    channels: Widths = [32, 64, 128]
    """The channels of each stage."""
    depth: Count = 1
    """Residual blocks in each stage."""


class FromHub(Section):
    """What all pretrained models have in common."""

    type: Literal["pretrained"] = "pretrained"
    name: str
    """Its name on the Hugging Face hub, or its folder."""
    revision: str | None = None
    """A branch, a tag or a commit on the hub. By default, the newest commit, which the run records."""


class Pretrained(FromHub):
    """An image model from the transformers library."""

    tune: Literal["none", "adapters", "all"] | Count = "none"
    """The part that is trained: `none`, low-rank `adapters`, `all`, or this many last blocks. With `none` it
    reads each row once."""
    rate: Positive = 0.03
    """Multiplies its learning rate."""
    max_tokens: Count = 256
    """Later tokens of a text are cut, with a notice. By default, the length that the model was made for,
    but at most 512 if it is tuned."""


class PretrainedText(Pretrained):
    """A text model from the transformers library."""

    pooling: Literal["mean", "first", "last", "max"] = "mean"
    """How the tokens' states make one vector. By default, as the model was trained to."""
    prompt: str = ""
    """Goes before each text. By default, the model's own prompt for classification, or its default one."""
    pair: str | None = None
    """Another text input, which it reads together with this one."""
    blended: bool = False
    """Let the blend's linear model read its untuned features, with the text's n-grams. If it is tuned, the
    network then reads an untuned copy too."""


class Custom(Section):
    """Your own `nn.Module`. The guide to own models gives the arguments that it is built and called with."""

    type: Annotated[str, Field(pattern=CLASS_PATH)]
    """The class, as `module:Class`."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the class."""


def kind_of(settings: Any) -> str | None:
    """The variant that some settings belong to."""
    kind = settings.get("type") if isinstance(settings, dict) else getattr(settings, "type", None)
    return None if kind is None else "module:Class" if ":" in str(kind) else str(kind)


OwnEncoder = Annotated[Custom, Tag("module:Class")]
TextEncoder = Annotated[
    Annotated[Hybrid, Tag("hybrid")]
    | Annotated[Ngrams, Tag("ngrams")]
    | Annotated[Lstm, Tag("lstm")]
    | Annotated[Hierarchical, Tag("hierarchical")]
    | Annotated[PretrainedText, Tag("pretrained")]
    | OwnEncoder,
    Discriminator(kind_of),
]
ImageEncoder = Annotated[
    Annotated[Cnn, Tag("cnn")]
    | Annotated[ResNet, Tag("resnet")]
    | Annotated[Pretrained, Tag("pretrained")]
    | OwnEncoder,
    Discriminator(kind_of),
]
