"""Which pretrained model reads a column, how it reads it, and how it trains."""

import math

from paceline import notices
from paceline.config.encoders import Pretrained
from paceline.config.heads import LSTM_KEYS, pretrained_sources
from paceline.config.schema import Config
from paceline.config.user_config import Stated, Values, dotted, lookup
from paceline.data.cells.text import as_text
from paceline.data.hub import Card, card_of
from paceline.data.languages import foreign_language
from paceline.errors import PacelineError, suggest
from paceline.rows.columns.inputs.pretrained import BATCH_TOKENS
from paceline.rows.columns.summary import Shape

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RELATING_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
WRITING_MODEL = "google/flan-t5-base"
QUICK_WRITING_MODEL = "google/flan-t5-small"
TITLE_CHARACTERS = 80
CHARACTERS_A_TOKEN = 4
USUAL_WRITTEN_ROWS = 2000
IMAGE_RATE = 0.1
TUNED_TOKENS = 512
"""The longest text to tune on by default: training keeps attention weights, which grow with its square."""


def card_for(shape: Shape, name: str, default: str | None) -> Card:
    """Of the model that is stated for an input, or else of `default`."""
    stated = shape.stated_encoder(name)
    try:
        return card_of(stated.get("name") or default or _model_for(shape, name), stated.get("revision"))
    except PacelineError as error:
        key = ("inputs", name, "encoder", "name") if "name" in stated else ("pretrained",)
        raise PacelineError(f"{shape.stated.place(key)}: {error}") from None


def text_encoder(shape: Shape, name: str) -> Values:
    if lookup(shape.before, ("inputs", name, "encoder", "type")) == "pretrained":
        return shape.stated_encoder(name)
    card = card_for(shape, name, None)
    own = {"type": "pretrained", "name": card.name, "revision": card.revision}
    if written := [head for head in _asking_heads(shape, name) if card.has_decoder]:
        return own | _for_writing(card, max(shape.column(head).mean_length for head in written))
    stated = shape.stated_encoder(name)
    tune = stated.get("tune", (card.blocks or "all") if shape.tunes_pretrained else "none")
    longest = min(card.positions or math.inf, math.inf if tune == "none" else TUNED_TOKENS)
    # What the user has set is not looked up, so a cache that lacks the model's own settings will do.
    return own | {
        "tune": tune,
        "pooling": stated.get("pooling") or card.pooling,
        "rate": 1.0 if tune == "adapters" else 0.03,
        "max_tokens": stated.get("max_tokens") or min(card.usual_tokens or 256, longest),
        "prompt": stated["prompt"] if "prompt" in stated else card.prompt,  # noqa: SIM401
        "pair": next((other for other in shape.inputs if shape.reader_of_pair(other) == name), None),
        "blended": "linear" in shape.members,
    }


def decoder_for(shape: Shape, head: str) -> str:
    source, before = shape.source_of(head), lookup(shape.before, ("heads", head, "decoder"))
    if not source or shape.stated_encoder(source).get("type") != "pretrained":
        return "lstm"
    if lookup(shape.before, ("inputs", source)):
        return before or "lstm"
    is_asked = head in _asking_heads(shape, source)
    if is_asked and (card := card_for(shape, source, _writing_model(shape, source))).has_decoder:
        return "pretrained"
    if is_asked and shape.stated.get("heads", head, "decoder"):
        raise PacelineError(
            f'{shape.stated.place(("heads", head, "decoder"))}: "{card.name}" has no decoder. Name an '
            f"encoder-decoder, such as {WRITING_MODEL}."
        )
    if not shape.stated.get("heads", head, "decoder"):
        cause = f'"{card.name}" has no decoder' if is_asked else "settings of an LSTM are stated for it"
        notices.warn(
            f'"{head}" is written by an LSTM from scratch, since {cause}. An encoder-decoder such as '
            f"{WRITING_MODEL} writes far better."
        )
    return "lstm"


def training(shape: Shape, encoders: dict[str, Values]) -> Values:
    """`encoders` are the pretrained ones, with what is stated for them."""
    if written := _writers(shape):
        return _training_to_write(shape, encoders, written)
    if any(own.get("tune", "none") != "none" for own in encoders.values()):
        has_head_start = any(own["name"] == RELATING_MODEL for own in encoders.values())
        length = shape.length(2 if has_head_start else shape.pick(1, 3, 4), 32, 100, 5_000)
        length |= _accumulation(shape, encoders, length["batch_size"])
        trunk = {"trunk": {"hidden": [256], "dropout": 0.2}} if shape.is_blend else {}
        return trunk | {"train": length | _adamw(2e-3, 0.01, 50) | {"clip": 1.0}}
    frozen = shape.length(shape.pick(6, 12, 20), 128, 200, 20_000) | _adamw(2e-3, 0.1, 20)
    if shape.is_blend:
        return {"trunk": {"hidden": [256], "members": 2, "dropout": 0.5}, "train": frozen}
    # Alone, the network is worth the dearer optimizer.
    return {
        "trunk": {"hidden": [256], "members": 1, "dropout": 0.3},
        "train": frozen | {"optimizer": {"type": "muon", "lr": 0.01, "adamw_lr": 2e-3, "weight_decay": 0.1}},
    }


def check_encoder(config: Config, stated: Stated, name: str) -> None:
    """Refuses what would have no effect. A value that `init` writes is no request."""
    encoder, key = getattr(config.inputs[name], "encoder", None), ("inputs", name, "encoder")
    if not isinstance(encoder, Pretrained):
        return
    is_image, pair = config.inputs[name].type == "image", getattr(encoder, "pair", None)
    texts = [
        other for other, own in config.inputs.items() if own.type in ("text", "document") and other != name
    ]
    writes = name in pretrained_sources(config.heads).values()
    faults = {
        "rate": encoder.tune == "none"
        and encoder.rate not in (0.03, IMAGE_RATE, 1.0)
        and "has no effect, since none of the encoder is tuned. Leave it out, or set its tune.",
        "tune": writes
        and encoder.tune == "none"
        and "leaves the decoder nothing to learn with. Try adapters.",
        "max_tokens": is_image and encoder.max_tokens != 256 and "has no effect on pictures. Leave it out.",
        "pair": pair
        and pair not in texts
        and f'names "{pair}", which is not another text input. '
        + (suggest(pair, texts) if texts else "Leave it out."),
        "blended": getattr(encoder, "blended", False)
        and ("linear" not in config.blend.members or writes)
        and "has no effect without linear in blend.members, or under a pretrained decoder. Leave it out.",
    }
    for setting, fault in faults.items():
        if fault:
            raise PacelineError(f"{stated.place((*key, setting))}: {dotted((*key, setting))} {fault}")


def _accumulation(shape: Shape, encoders: dict[str, Values], batch_size: int) -> Values:
    """Return the setting that splits a training batch of long texts into slices of bounded size."""
    # A text has at most a token for each character, which leaves room for those longer than the mean.
    lengths = [
        min(encoder["max_tokens"], shape.column(name).mean_length)
        for name, encoder in encoders.items()
        if encoder.get("tune", "none") != "none" and "max_tokens" in encoder
    ]
    rows = shape.stated.get("train", "batch_size") or batch_size
    slices = min(rows, math.ceil(rows * max(lengths, default=0) / BATCH_TOKENS))
    return {"accumulate": slices} if slices > 1 else {}


def _asking_heads(shape: Shape, name: str) -> list[str]:
    """The text heads that would take a pretrained decoder on this input."""

    def asks(own: Values) -> bool:
        return own["decoder"] == "pretrained" if "decoder" in own else not own.keys() & set(LSTM_KEYS)

    heads = [head for head in shape.of_heads("text") if shape.source_of(head) == name]
    return [head for head in heads if asks(shape.stated.get("heads", head) or {})]


def _writers(shape: Shape) -> list[str]:
    with notices.silenced():
        return [head for head in shape.of_heads("text") if decoder_for(shape, head) == "pretrained"]


def _model_for(shape: Shape, name: str) -> str:
    texts = as_text(shape.sample([name]).cells(name).spread(3000).array).to_pylist()
    language = foreign_language(filter(None, texts))
    if not _asking_heads(shape, name):
        return MULTILINGUAL_MODEL if language else RELATING_MODEL if _relates(shape, name) else ENGLISH_MODEL
    if language:
        notices.warn(
            f'"{name}" seems to be in "{language}", and {WRITING_MODEL} knows little but English. '
            f"Name another encoder-decoder with {dotted(('inputs', name, 'encoder', 'name'))}."
        )
    return _writing_model(shape, name)


def _relates(shape: Shape, name: str) -> bool:
    """Whether it is tuned on two texts of like length. A title and its body are more like one text."""
    lengths = [shape.column(text).mean_length for text in shape.texts]
    is_pair = name in map(shape.reader_of_pair, shape.texts)
    return shape.tunes_pretrained and is_pair and max(lengths) < 3 * min(lengths)


def _writing_model(shape: Shape, name: str) -> str:
    """The larger takes four times as long, which a title's few tokens can afford."""
    length = max(shape.column(head).mean_length for head in _asking_heads(shape, name))
    return WRITING_MODEL if shape.pick(False, length <= TITLE_CHARACTERS, True) else QUICK_WRITING_MODEL


def _training_to_write(shape: Shape, encoders: dict[str, Values], written: list[str]) -> Values:
    """Most of the gain comes in the first hundred steps, and sooner in a wider model."""
    source = shape.source_of(written[0])
    assert source
    is_wide = card_for(shape, source, encoders[source]["name"]).width > 512
    tokens = sum(own["max_tokens"] for own in encoders.values())
    tokens += sum(2 * shape.column(head).mean_length / CHARACTERS_A_TOKEN for head in written)
    allowance = shape.pick(100_000, 250_000, 1_000_000) * max(1, shape.rows / USUAL_WRITTEN_ROWS) ** 0.5
    epochs = min(allowance / (3 if is_wide else 1) / (tokens * shape.rows), shape.pick(4, 8, 12))
    length = {"epochs": float(f"{epochs:.2g}"), "batch_size": 8 if is_wide else 16, "clip": 1.0}
    return {"train": length | _adamw(1e-3 if is_wide else 2e-3, 0.0, 10), "evaluate": {"every": "4 epochs"}}


def _for_writing(card: Card, label_length: float) -> Values:
    """A title is found in a text's first sentences. A longer summary needs more of it."""
    job = "Write a title for this text: " if label_length <= TITLE_CHARACTERS else "summarize: "
    tokens = 16 * round(max(5, min(32, label_length / 8)))
    return {
        "tune": "adapters",
        "rate": 1.0,
        "max_tokens": min(tokens, card.positions or tokens),
        "prompt": job if card.architecture["model_type"] == "t5" else "",
    }


def _adamw(rate: float, decay: float, warmup: int) -> Values:
    return {
        "optimizer": {"type": "adamw", "lr": rate, "weight_decay": decay},
        "schedule": {"type": "linear", "warmup": warmup},
    }
