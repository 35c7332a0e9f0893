"""The default encoder and training settings of a model that finds spans, and the checks of its settings."""

from paceline.config.encoders import tagger_of
from paceline.config.heads import SpansHead
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, to_dotted_key
from paceline.data.cells.spans import token_offsets
from paceline.errors import PacelineError, quote_all
from paceline.rows.columns.inputs.pretrained_defaults import card_for
from paceline.rows.columns.summary import DataSummary

BATCH_TOKENS, PRETRAINED_BATCH_TOKENS = 640, 320
MAX_EPOCHS = 40
REFERENCE_TOKENS = 150_000
"""A file with more tokens than this gets fewer epochs."""


def head_defaults(summary: DataSummary, name: str) -> Values:
    """Return a spans head's source, and whether its cells are a field's values."""
    column = summary.column(name)
    if column.source not in summary.texts:
        choice = f"Choose from {quote_all(summary.texts)}." if summary.texts else "Add one with --input."
        raise PacelineError(
            f'{summary.user_config.place(("heads", name, "source"))}: the spans of "{name}" need a text '
            f"input as their source. {choice}"
        )
    return {"source": column.source, "field": column.is_field}


def run_defaults(summary: DataSummary, names: list[str]) -> Values:
    """Return the encoders of the heads' sources, and a training length that follows the number of tokens."""
    inputs: Values = {}
    preset, tokens, is_pretrained = summary.preset, 0.0, False
    for name in names:
        source = str(summary.column(name).source)
        unit = summary.user_config.get("heads", name, "tokens") or "words"
        texts = summary.first_rows().cells(source).evenly_spaced(500).texts()
        tokens = max(tokens, 1, sum(len(token_offsets(text, unit)) for text in texts) / len(texts))
        tagger = {"tokens": unit, "hidden": preset.tagger_hidden}
        configured = summary.configured_encoder(source)
        if configured["type"] == "tagger":
            inputs[source] = {"encoder": tagger}
        elif configured["type"] == "pretrained":
            # The embeddings are most of the weights, and few of them are ever seen, so they stay frozen.
            tune = configured.get("tune") or card_for(summary, source, None).blocks or "all"
            tuning = {"tune": tune, "rate": 1.0 if tune == "adapters" else 0.03, "blended": False}
            inputs[source] = {"encoder": tuning | {"tagger": tagger | {"dropout": 0.15, "rate": 3.0}}}
            is_pretrained = True
    epochs, steps, batch_tokens = preset.tagger_epochs, preset.tagger_min_steps, BATCH_TOKENS
    if is_pretrained:
        epochs, steps, batch_tokens = preset.pretrained_tagger_epochs, steps // 2, PRETRAINED_BATCH_TOKENS
    batch_size = max(1, min(64, summary.rows // 10, round(batch_tokens / tokens)))
    epochs = max(min(1, epochs), epochs * min(1, REFERENCE_TOKENS / (tokens * summary.rows)) ** 0.6)
    train = {
        "epochs": round(max(epochs, min(MAX_EPOCHS, steps * batch_size / summary.rows)), 1),
        "batch_size": batch_size,
        "optimizer": {
            "type": "muon",
            "lr": 0.01 if is_pretrained else 0.02,
            "adamw_lr": 6e-3 if is_pretrained else 3e-3,
            "weight_decay": 0.02,
        },
        "schedule": {"type": "linear", "warmup": 20},
        "accumulate": 1,
    }
    # The loss rises with overconfidence long before the spans get worse.
    metric = "mean_f1" if len(names) > 1 else f"{names[0]}/f1"
    has_f1 = all("f1" in (summary.user_config.get("heads", name, "metrics") or ["f1"]) for name in names)
    evaluate = {"metric": metric if has_f1 else "loss"}
    return {"inputs": inputs, "train": train, "trunk": {"dropout": 0.0}, "evaluate": evaluate}


def check(config: Config, user_config: UserConfig, name: str) -> None:
    """Raise unless the source's encoder gives a state for each of the head's tokens."""
    head = config.heads[name]
    assert isinstance(head, SpansHead) and head.source
    encoder, key = getattr(config.inputs[head.source], "encoder", None), ("inputs", head.source, "encoder")
    writers = [other for other in config.heads.values() if getattr(other, "decoder", None) == "pretrained"]
    if not (tagger := tagger_of(encoder)) or writers:
        raise PacelineError(
            f'{user_config.place(key)}: the spans of "{name}" need {to_dotted_key(key)} to be a tagger, or a '
            "pretrained encoder that writes no text. Leave the setting out, or train two models."
        )
    if tagger.tokens != head.tokens:
        raise PacelineError(
            f'{user_config.place(("heads", name, "tokens"))}: "{name}" tags {head.tokens}, and '
            f'"{head.source}" is read as {tagger.tokens}. Give all the heads on one text the same tokens.'
        )
