"""The default pretrained model for a column, with its encoder and training settings."""

import math

from paceline import notices
from paceline.config.encoders import Pretrained
from paceline.config.heads import LSTM_KEYS, pretrained_sources
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, lookup, to_dotted_key
from paceline.data.cells.text import as_text
from paceline.data.hub import PretrainedInfo, load_pretrained_info
from paceline.data.languages import detect_foreign_language
from paceline.errors import PacelineError, suggest
from paceline.rows.columns.inputs.pretrained import BATCH_TOKENS
from paceline.rows.columns.summary import DataSummary

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SENTENCE_PAIR_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
SEQ2SEQ_MODEL = "google/flan-t5-base"
SMALL_SEQ2SEQ_MODEL = "google/flan-t5-small"
TITLE_CHARACTERS = 80
CHARACTERS_A_TOKEN = 4
USUAL_WRITTEN_ROWS = 2000
IMAGE_RATE = 0.1
TUNED_TOKENS = 512
"""The longest text to tune on by default: training keeps attention weights, which grow with its square."""


def card_for(summary: DataSummary, name: str, default: str | None) -> PretrainedInfo:
    """Return the model card of the user's model for an input, or else of `default` or an automatic choice."""
    user_encoder = summary.configured_encoder(name)
    try:
        model = user_encoder.get("name") or default or _choose_model(summary, name)
        return load_pretrained_info(model, user_encoder.get("revision"))
    except PacelineError as error:
        key = ("inputs", name, "encoder", "name") if "name" in user_encoder else ("pretrained",)
        raise PacelineError(f"{summary.user_config.place(key)}: {error}") from None


def identity_of(card: PretrainedInfo) -> Values:
    """Return the encoder settings that name a model at its exact commit."""
    return {"type": "pretrained", "name": card.name, "revision": card.revision}


def text_encoder(summary: DataSummary, name: str) -> Values:
    """Return the default settings of a text input's pretrained encoder."""
    user_encoder = summary.configured_encoder(name)
    if lookup(summary.before, ("inputs", name, "encoder", "type")) == "pretrained":
        return user_encoder
    card = card_for(summary, name, None)
    if text_heads := [head for head in _find_heads_wanting_decoder(summary, name) if card.has_decoder]:
        label_length = max(summary.column(head).mean_length for head in text_heads)
        return identity_of(card) | _choose_seq2seq_encoder(card, label_length)
    tune = user_encoder.get("tune", (card.blocks or "all") if summary.tunes_pretrained else "none")
    token_limit = min(card.positions or math.inf, math.inf if tune == "none" else TUNED_TOKENS)
    # What the user has set is not looked up, so a cache that lacks the model's own settings will do.
    return identity_of(card) | {
        "tune": tune,
        "pooling": user_encoder.get("pooling") or card.pooling,
        "rate": 1.0 if tune == "adapters" else 0.03,
        "max_tokens": user_encoder.get("max_tokens") or min(card.trained_max_tokens or 256, token_limit),
        "prompt": user_encoder["prompt"] if "prompt" in user_encoder else card.prompt,  # noqa: SIM401
        "pair": next((other for other in summary.inputs if summary.pair_encoder_input(other) == name), None),
        "blended": "linear" in summary.members,
    }


def decoder_for(summary: DataSummary, head: str) -> str:
    """Return a text head's decoder, "pretrained" or "lstm", and warn if it falls back to the LSTM."""
    source, source_decoder = summary.source_of(head), lookup(summary.before, ("heads", head, "decoder"))
    if not source or summary.configured_encoder(source).get("type") != "pretrained":
        return "lstm"
    if lookup(summary.before, ("inputs", source)):
        return source_decoder or "lstm"
    user_decoder = summary.user_config.get("heads", head, "decoder")
    if wants_decoder := head in _find_heads_wanting_decoder(summary, source):
        card = card_for(summary, source, _choose_seq2seq_model(summary, source))
        if card.has_decoder:
            return "pretrained"
    if wants_decoder and user_decoder:
        raise PacelineError(
            f'{summary.user_config.place(("heads", head, "decoder"))}: "{card.name}" has no decoder. Name an '
            f"encoder-decoder, such as {SEQ2SEQ_MODEL}."
        )
    if not user_decoder:
        cause = f'"{card.name}" has no decoder' if wants_decoder else "settings of an LSTM are stated for it"
        notices.warn(
            f'"{head}" is written by an LSTM from scratch, since {cause}. An encoder-decoder such as '
            f"{SEQ2SEQ_MODEL} writes far better."
        )
    return "lstm"


def training_defaults(summary: DataSummary, encoders: dict[str, Values]) -> Values:
    """Return default `train` and `trunk` settings, which depend on whether the encoders are fine-tuned."""
    with notices.silence():
        text_heads = [
            name for name in summary.heads_of_type("text") if decoder_for(summary, name) == "pretrained"
        ]
    if text_heads:
        return _choose_seq2seq_training(summary, encoders, text_heads)
    if any(encoder.get("tune", "none") != "none" for encoder in encoders.values()):
        is_nli_model = any(encoder["name"] == SENTENCE_PAIR_MODEL for encoder in encoders.values())
        length = summary.length(2 if is_nli_model else summary.preset.finetuning_epochs, 32, 100, 5_000)
        length |= _choose_accumulation(summary, encoders, length["batch_size"])
        trunk = {"trunk": {"hidden": [256], "dropout": 0.2}} if summary.is_blend else {}
        return trunk | {"train": length | _configure_adamw(2e-3, 0.01, 50) | {"clip": 1.0}}
    frozen = summary.length(summary.preset.frozen_epochs, 128, 200, 20_000) | _configure_adamw(2e-3, 0.1, 20)
    if summary.is_blend:
        return {"trunk": {"hidden": [256], "members": 2, "dropout": 0.5}, "train": frozen}
    # Without an ensemble, the network is worth the costlier optimizer.
    return {
        "trunk": {"hidden": [256], "members": 1, "dropout": 0.3},
        "train": frozen | {"optimizer": {"type": "muon", "lr": 0.01, "adamw_lr": 2e-3, "weight_decay": 0.1}},
    }


def check_encoder(config: Config, user_config: UserConfig, name: str) -> None:
    """Raise for a pretrained encoder's settings that would have no effect. Values from `init` are allowed."""
    encoder, key = getattr(config.inputs[name], "encoder", None), ("inputs", name, "encoder")
    if not isinstance(encoder, Pretrained):
        return
    is_image, pair = config.inputs[name].type == "image", getattr(encoder, "pair", None)
    types = {other: settings.type for other, settings in config.inputs.items() if other != name}
    texts = [other for other, kind in types.items() if kind in ("text", "document")]
    has_decoder = name in pretrained_sources(config.heads).values()
    problems = {
        "rate": encoder.tune == "none"
        and encoder.rate not in (0.03, IMAGE_RATE, 1.0)
        and "has no effect, since none of the encoder is tuned. Leave it out, or set its tune.",
        "tune": has_decoder
        and encoder.tune == "none"
        and "leaves the decoder nothing to learn with. Try adapters.",
        "max_tokens": is_image and encoder.max_tokens != 256 and "has no effect on images. Leave it out.",
        "pair": pair
        and pair not in texts
        and f'names "{pair}", which is not another text input. '
        + (suggest(pair, texts) if texts else "Leave it out."),
        "blended": getattr(encoder, "blended", False)
        and ("linear" not in config.blend.members or has_decoder)
        and "has no effect without linear in blend.members, or under a pretrained decoder. Leave it out.",
    }
    for setting, problem in problems.items():
        if problem:
            path = (*key, setting)
            raise PacelineError(f"{user_config.place(path)}: {to_dotted_key(path)} {problem}")


def _choose_accumulation(summary: DataSummary, encoders: dict[str, Values], batch_size: int) -> Values:
    """Return the setting that splits a training batch of long texts into slices of bounded size."""
    # A text has at most a token for each character, which leaves room for those longer than the mean.
    lengths = [
        min(encoder["max_tokens"], summary.column(name).mean_length)
        for name, encoder in encoders.items()
        if encoder.get("tune", "none") != "none" and "max_tokens" in encoder
    ]
    rows = summary.user_config.get("train", "batch_size") or batch_size
    slices = min(rows, math.ceil(rows * max(lengths, default=0) / BATCH_TOKENS))
    return {"accumulate": slices} if slices > 1 else {}


def _find_heads_wanting_decoder(summary: DataSummary, name: str) -> list[str]:
    """Return the text heads that would use a pretrained decoder on this input."""

    def wants_decoder(head_settings: Values) -> bool:
        default = "lstm" if head_settings.keys() & set(LSTM_KEYS) else "pretrained"
        return head_settings.get("decoder", default) == "pretrained"

    heads = [head for head in summary.heads_of_type("text") if summary.source_of(head) == name]
    return [head for head in heads if wants_decoder(summary.user_config.get("heads", head) or {})]


def _choose_model(summary: DataSummary, name: str) -> str:
    """Return the name of the default model for a text input, given its language and task."""
    texts = as_text(summary.sample([name]).cells(name).evenly_spaced(3000).array).to_pylist()
    language = detect_foreign_language(filter(None, texts))
    if not _find_heads_wanting_decoder(summary, name):
        english_model = SENTENCE_PAIR_MODEL if _is_sentence_pair_task(summary, name) else ENGLISH_MODEL
        return MULTILINGUAL_MODEL if language else english_model
    if language:
        notices.warn(
            f'"{name}" seems to be in "{language}", and {SEQ2SEQ_MODEL} knows little but English. '
            f"Name another encoder-decoder with {to_dotted_key(('inputs', name, 'encoder', 'name'))}."
        )
    return _choose_seq2seq_model(summary, name)


def _is_sentence_pair_task(summary: DataSummary, name: str) -> bool:
    """Return whether the encoder is fine-tuned on two texts of similar length.

    A title and its body are more like one text.
    """
    lengths = [summary.column(text).mean_length for text in summary.texts]
    is_pair = name in map(summary.pair_encoder_input, summary.texts)
    return summary.tunes_pretrained and is_pair and max(lengths) < 3 * min(lengths)


def _choose_seq2seq_model(summary: DataSummary, name: str) -> str:
    """Return the default encoder-decoder for the length of the texts to write."""
    length = max(summary.column(head).mean_length for head in _find_heads_wanting_decoder(summary, name))
    preset, is_title = summary.preset, length <= TITLE_CHARACTERS
    is_large = preset.large_seq2seq_for_titles if is_title else preset.large_seq2seq_for_summaries
    return SEQ2SEQ_MODEL if is_large else SMALL_SEQ2SEQ_MODEL


def _choose_seq2seq_training(
    summary: DataSummary, encoders: dict[str, Values], text_heads: list[str]
) -> Values:
    """Return the training defaults for an encoder-decoder.

    Most of the gain comes in the first hundred steps, and sooner in a wider model.
    """
    source = summary.source_of(text_heads[0])
    assert source
    is_wide = card_for(summary, source, encoders[source]["name"]).width > 512
    tokens = sum(encoder["max_tokens"] for encoder in encoders.values())
    tokens += sum(2 * summary.column(head).mean_length / CHARACTERS_A_TOKEN for head in text_heads)
    token_budget = summary.preset.seq2seq_token_budget * max(1, summary.rows / USUAL_WRITTEN_ROWS) ** 0.5
    affordable_epochs = token_budget / (3 if is_wide else 1) / (tokens * summary.rows)
    epochs = min(affordable_epochs, summary.preset.seq2seq_max_epochs)
    length = {"epochs": float(f"{epochs:.2g}"), "batch_size": 8 if is_wide else 16, "clip": 1.0}
    train = length | _configure_adamw(1e-3 if is_wide else 2e-3, 0.0, 10)
    return {"train": train, "evaluate": {"every": "4 epochs"}}


def _choose_seq2seq_encoder(card: PretrainedInfo, label_length: float) -> Values:
    """Return adapter tuning, a token limit that grows with the label length, and for T5 a task prompt."""
    prompt = "Write a title for this text: " if label_length <= TITLE_CHARACTERS else "summarize: "
    tokens = 16 * round(max(5, min(32, label_length / 8)))
    tokens, prompt = min(tokens, card.positions or tokens), prompt * (card.architecture["model_type"] == "t5")
    return {"tune": "adapters", "rate": 1.0, "max_tokens": tokens, "prompt": prompt}


def _configure_adamw(lr: float, weight_decay: float, warmup: int) -> Values:
    return {
        "optimizer": {"type": "adamw", "lr": lr, "weight_decay": weight_decay},
        "schedule": {"type": "linear", "warmup": warmup},
    }
