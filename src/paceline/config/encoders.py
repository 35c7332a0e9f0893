"""Define the settings of the encoders, which turn one input column into a vector."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from paceline.config.section import Count, Positive, Section, Share

Widths = Annotated[list[Count], Field(min_length=1)]


class Ngrams(Section):
    """A bag of word and character n-grams, weighted by TF-IDF."""

    type: Literal["ngrams"] = "ngrams"
    width: Count = 128
    """The size of each n-gram's embedding."""
    words: Annotated[int, Field(ge=1, le=5)] = 2
    """The maximum length of a word n-gram."""
    characters: Annotated[int, Field(ge=0, le=8)] = 5
    """The maximum length of a character n-gram within a word. Use 0 for none."""
    vocabulary: Count = 300_000
    """The maximum number of n-grams to keep, ranked by document frequency."""
    min_rows: Count = 1
    """Ignore n-grams that occur in fewer training rows than this."""
    dropout: Share = 0.3
    """The fraction of a row's n-grams that is dropped in training."""
    rate: Positive = 1.0
    """The learning rate multiplier for the n-gram embeddings."""


class WordEncoder(Section):
    """The settings shared by the encoders that read a sequence of words."""

    embedding: Count = 128
    """The size of each word embedding."""
    hidden: Count = 128
    """The hidden size of each direction of the LSTM."""
    vocabulary: Count = 50_000
    """The maximum number of words to keep."""
    min_count: Count = 1
    """Words that occur fewer times than this in training are treated as unknown."""
    dropout: Share = 0.0
    """The dropout rate on the word embeddings."""
    word_dropout: Share = 0.0
    """The fraction of words that is replaced by the unknown token in training."""
    sparse: bool = False
    """Update only the embeddings of the words in each batch, which is faster with a large vocabulary."""
    rate: Positive = 1.0
    """The learning rate multiplier for the word embeddings."""
    vectors: str | None = None
    """A GloVe or word2vec text file that initialises the word embeddings. It sets `embedding`."""


class Lstm(WordEncoder):
    """A bidirectional LSTM, max-pooled over the words."""

    type: Literal["lstm"] = "lstm"
    layers: Count = 1
    """The number of stacked layers."""
    max_words: Count = 256
    """The maximum number of words. Longer texts are truncated, with a notice."""


class Hierarchical(WordEncoder):
    """An LSTM over the words of each sentence, followed by an LSTM over the sentences."""

    type: Literal["hierarchical"] = "hierarchical"
    pooling: Literal["attention", "max"] = "attention"
    """How words are pooled into a sentence, and sentences into a document. `predict --explain` needs
    `attention`."""
    max_sentences: Count = 50
    """The maximum number of sentences. Longer documents are truncated, with a notice."""
    max_words: Count = 100
    """The maximum number of words in a sentence. Longer sentences are truncated, with a notice."""


class Hybrid(Section):
    """N-grams and an LSTM side by side. Each has its own heads and loss, and their outputs are combined."""

    type: Literal["hybrid"] = "hybrid"
    ngrams: Ngrams = Field(default_factory=Ngrams)
    lstm: Lstm = Field(default_factory=Lstm)


class Tagger(Section):
    """A bidirectional LSTM over each token's word, affixes and shape, which a spans head reads."""

    type: Literal["tagger"] = "tagger"
    tokens: Literal["words", "characters"] = "words"
    """What a token is. It follows the `tokens` of the spans heads."""
    embedding: Count = 96
    """The size of each token's embedding."""
    hidden: Count = 128
    """The hidden size of each direction of the LSTM."""
    layers: Count = 1
    """The number of stacked layers."""
    vocabulary: Count = 200_000
    """The maximum number of words, affixes and shapes to keep."""
    dropout: Share = 0.3
    """The dropout rate on the embeddings and after each layer."""
    word_dropout: Share = 0.15
    """The least fraction of words that is hidden in training. Rare words are hidden more often."""
    rate: Positive = 5.0
    """The learning rate multiplier for the embeddings."""
    window: Annotated[int, Field(ge=4)] = 128
    """The number of tokens read at once. A longer text is read in windows that overlap by a quarter."""


class Cnn(Section):
    """A small convolutional network. Each stage halves the image's height and width."""

    type: Literal["cnn"] = "cnn"
    channels: Widths = [32, 64]
    """The number of channels in each stage."""
    depth: Count = 1
    """The number of convolutions in each stage after the first, which has one."""
    pool_first: bool = True
    """Pool before batch normalisation instead of after it, which is faster."""
    dense: Annotated[int, Field(ge=0)] = 0
    """The size of a final fully connected layer. Use 0 for none."""
    scale: Positive = 1.0
    """A multiplier for the output features. Below 1, the layer that reads them starts small and learns
    slowly."""


class ResNet(Section):
    """A residual network that ends in global average pooling."""

    type: Literal["resnet"] = "resnet"
    channels: Widths = [32, 64, 128]
    """The number of channels in each stage."""
    depth: Count = 1
    """The number of residual blocks in each stage."""


class FromHub(Section):
    """The settings shared by all pretrained models."""

    type: Literal["pretrained"] = "pretrained"
    name: str
    """The model's name on the Hugging Face hub, or its folder."""
    revision: str | None = None
    """A branch, a tag or a commit on the hub. By default, the newest commit, which the run records."""


class Pretrained(FromHub):
    """An image model from the transformers library."""

    tune: Literal["none", "adapters", "all"] | Count = "none"
    """The part to fine-tune: `none`, low-rank `adapters` (LoRA), `all`, or this many final blocks. With
    `none` the model is frozen, and encodes each row once."""
    rate: Positive = 0.03
    """The learning rate multiplier for the pretrained model."""
    max_tokens: Count = 256
    """The maximum number of tokens. Longer texts are truncated, with a notice. By default, the length that
    the model was made for, but at most 512 if it is fine-tuned."""


class PretrainedText(Pretrained):
    """A text model from the transformers library."""

    pooling: Literal["mean", "first", "last", "max"] = "mean"
    """How the tokens' hidden states are pooled into one vector. By default, the pooling that the model was
    trained with."""
    prompt: str = ""
    """A prefix for each text. By default, the model's own classification prompt, or its default prompt."""
    pair: str | None = None
    """Another text input, which is encoded together with this one as a text pair."""
    blended: bool = False
    """Give the ensemble's linear model this encoder's frozen features, along with the text's n-grams. If the
    encoder is fine-tuned, the network then also reads a frozen copy."""
    tagger: Tagger | None = None
    """The layers that read the model's state for each word, if the text is the source of a spans head."""


def tagger_of(encoder: object) -> Tagger | None:
    """Return the settings with which an encoder gives a state for each token, if it does."""
    return encoder if isinstance(encoder, Tagger) else getattr(encoder, "tagger", None)


class Custom(Section):
    """Your own `nn.Module`. The guide to own models lists the arguments that it is built and called with."""

    type: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]
    """The class, as `module:Class`."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the class."""


def get_section_type(settings: Any) -> str | None:
    """Return the `type` of a section or dict, with every custom class reported as "module:Class"."""
    kind = settings.get("type") if isinstance(settings, dict) else getattr(settings, "type", None)
    return None if kind is None else "module:Class" if ":" in str(kind) else str(kind)


CustomEncoder = Annotated[Custom, Tag("module:Class")]
TextEncoder = Annotated[
    Annotated[Hybrid, Tag("hybrid")]
    | Annotated[Ngrams, Tag("ngrams")]
    | Annotated[Lstm, Tag("lstm")]
    | Annotated[Hierarchical, Tag("hierarchical")]
    | Annotated[Tagger, Tag("tagger")]
    | Annotated[PretrainedText, Tag("pretrained")]
    | CustomEncoder,
    Discriminator(get_section_type),
]
ImageEncoder = Annotated[
    Annotated[Cnn, Tag("cnn")]
    | Annotated[ResNet, Tag("resnet")]
    | Annotated[Pretrained, Tag("pretrained")]
    | CustomEncoder,
    Discriminator(get_section_type),
]
