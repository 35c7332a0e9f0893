"""The default model, and how long it is tuned."""

from paceline import notices
from paceline.config import loading
from paceline.config.language import Causal, Language, Recurrent
from paceline.config.user_config import Stated, Values, dotted, lookup, merged
from paceline.data.hub import card_of
from paceline.data.languages import foreign_language
from paceline.errors import PacelineError
from paceline.language.dataset import TextDataset
from paceline.language.passages import passages, tokenize
from paceline.language.pretrained.tokenizer import ModelPieces
from paceline.run.family import Plan

MODEL = "HuggingFaceTB/SmolLM2-135M"
MAX_VALID_BYTES = 120_000
"""It is scored before and after tuning, and each takes minutes on a CPU."""
TUNED_TOKENS = {"fast": 8_000, "balanced": 25_000, "best": 400_000}
MOST_EPOCHS = {"fast": 1, "balanced": 3, "best": 4}
LEAST_STEPS_APART = 20
ADAPTED_FROM = 256
"""A model narrower than this is cheap to tune whole."""
_MODEL = ("language", "model")


def is_asked(stated: Stated, before: Values) -> bool:
    model = stated.get(*_MODEL) or {}
    return bool(stated.get("pretrained") or "name" in model) or "pretrained" in (
        model.get("type"),
        lookup(before, ("model", "type")),
    )


def plan(dataset: TextDataset, defaults: Values, choices: list[str], before: Values) -> Plan:
    stated, preset = dataset.stated, defaults["preset"]
    _require_effect(stated, before)
    model = (before.get("model") or {}) | (stated.get(*_MODEL) or {})
    try:
        card = card_of(model.get("name", MODEL), model.get("revision"))
        tokenizer = ModelPieces.of(card)
    except PacelineError as error:
        raise PacelineError(
            f"{stated.place((*_MODEL, 'name') if 'name' in model else ('pretrained',))}: {error}"
        ) from None
    valid = merged(defaults, stated.values)["data"].get("valid")
    text = passages(dataset, valid, "pretrained")["train"]
    if "name" not in model and (language := foreign_language(next(text.blocks(), "").splitlines())):
        notices.warn(
            f'This text seems to be in the language "{language}", and {MODEL} knows little but English. Name '
            "another causal model with language.model.name."
        )
    tokens, positions = len(tokenize(text, tokenizer)), card.positions or 1 << 20
    window = stated.get("language", "window") or max(2, min(256, positions, tokens // 16))
    if window > positions:
        raise PacelineError(
            f'{stated.place(("language", "window"))}: "{card.name}" reads at most {positions:,} tokens. '
            "Lower language.window."
        )
    tune = model.get("tune") or ("adapters" if card.width >= ADAPTED_FROM else "all")
    batch = stated.get("train", "batch_size") or max(1, min(2, tokens // window))
    allowance = TUNED_TOKENS[preset] * max(1.0, 576 / card.width)
    steps = max(1, round(min(allowance, MOST_EPOCHS[preset] * tokens) / (batch * window)))
    chosen = {"type": "pretrained", "name": card.name, "revision": card.revision, "tune": tune}
    shaped = {
        "language": {"tokenizer": "pretrained", "window": window, "model": chosen},
        "train": {
            "steps": steps,
            "batch_size": batch,
            "optimizer": {
                "type": "adamw",
                "lr": 2e-3 if tune == "adapters" else float(f"{0.1 / card.width:.1g}"),
            },
            "schedule": {"type": "linear", "warmup": min(5, steps // 4)},
            "clip": 1.0,
        },
        "evaluate": {"every": max(LEAST_STEPS_APART, tokens // window // batch)},
        "log": {"every": 5},
    }
    choices.append(
        f"Tuning {card.name} (language.model.name), with its own tokens (language.model.tune={tune})."
    )
    return Plan(loading.resolve(merged(defaults, shaped), stated), choices)


def _require_effect(stated: Stated, before: Values) -> None:
    if before and before["model"]["type"] != "pretrained":
        raise PacelineError(
            f"{stated.place(('start_from', 'run'))}: that run began from scratch, so its weights do not fit "
            "a pretrained model. Start from one or the other."
        )
    plain, language = Language().plain(), stated.get("language") or {}
    idle: list[tuple[str, ...]] = [("recipe",)] * bool(stated.get("recipe"))
    idle += [("language", "tokenizer")] * (language.get("tokenizer", "pretrained") != "pretrained")
    idle += [
        ("language", key)
        for key in ("vocabulary", "min_count", "sampled_words", "ngrams", "recent")
        if language.get(key, plain[key]) != plain[key]
    ]
    idle += [
        (*_MODEL, key)
        for key, value in (language.get("model") or {}).items()
        if key in Recurrent.model_fields and (key not in Causal.model_fields or value != "pretrained")
    ]
    if idle:
        raise PacelineError(
            f"{stated.place(idle[0])}: {dotted(idle[0])} is for a model from scratch, and has no effect on a "
            "pretrained one. Leave out one or the other."
        )
