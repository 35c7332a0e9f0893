"""The default pretrained causal model and its fine-tuning settings."""

from paceline import notices
from paceline.config import loading
from paceline.config.language import Causal, Language, Recurrent
from paceline.config.user_config import UserConfig, Values, deep_merge, lookup, to_dotted_key
from paceline.data.hub import load_pretrained_info
from paceline.data.languages import detect_foreign_language
from paceline.errors import PacelineError
from paceline.language.dataset import TextDataset
from paceline.language.passages import split_passages, tokenize
from paceline.language.pretrained.tokenizer import PretrainedTokenizer
from paceline.run.family import Plan

MODEL = "HuggingFaceTB/SmolLM2-135M"
MAX_VALID_BYTES = 120_000
"""The validation text is scored before and after fine-tuning, which takes minutes each on a CPU."""
TUNED_TOKENS = {"fast": 8_000, "balanced": 25_000, "best": 400_000}
MAX_EPOCHS = {"fast": 1, "balanced": 3, "best": 4}
MIN_VALIDATION_INTERVAL = 20
MIN_ADAPTER_WIDTH = 256
"""A model narrower than this is cheap to tune whole."""
_MODEL = ("language", "model")


def is_requested(user_config: UserConfig, start_settings: Values) -> bool:
    """Return whether the user's config, or the run that it starts from, asks for a pretrained model."""
    model = user_config.get(*_MODEL) or {}
    types = model.get("type"), lookup(start_settings, ("model", "type"))
    return bool(user_config.get("pretrained")) or "name" in model or "pretrained" in types


def plan(dataset: TextDataset, defaults: Values, choices: list[str], start_settings: Values) -> Plan:
    """Choose the pretrained model, window and fine-tuning schedule, and apply the user's settings on top."""
    user_config, preset = dataset.user_config, defaults["preset"]
    _reject_scratch_settings(user_config, start_settings)
    model = (start_settings.get("model") or {}) | (user_config.get(*_MODEL) or {})
    try:
        info = load_pretrained_info(model.get("name", MODEL), model.get("revision"))
        tokenizer = PretrainedTokenizer.of(info)
    except PacelineError as error:
        raise PacelineError(
            f"{user_config.place((*_MODEL, 'name') if 'name' in model else ('pretrained',))}: {error}"
        ) from None
    valid = deep_merge(defaults, user_config.values)["data"].get("valid")
    text = split_passages(dataset, valid, "pretrained")["train"]
    if "name" not in model and (language := detect_foreign_language(next(text.blocks(), "").splitlines())):
        notices.warn(
            f'This text seems to be in the language "{language}", and {MODEL} knows little but English. Name '
            "another causal model with language.model.name."
        )
    tokens, positions = len(tokenize(text, tokenizer)), info.positions or 1 << 20
    window = user_config.get("language", "window") or max(2, min(256, positions, tokens // 16))
    if window > positions:
        raise PacelineError(
            f'{user_config.place(("language", "window"))}: "{info.name}" reads at most {positions:,} tokens. '
            "Lower language.window."
        )
    tune = model.get("tune") or ("adapters" if info.width >= MIN_ADAPTER_WIDTH else "all")
    batch = user_config.get("train", "batch_size") or max(1, min(2, tokens // window))
    token_budget = TUNED_TOKENS[preset] * max(1.0, 576 / info.width)
    steps = max(1, round(min(token_budget, MAX_EPOCHS[preset] * tokens) / (batch * window)))
    model_defaults = {"type": "pretrained", "name": info.name, "revision": info.revision, "tune": tune}
    learning_rate = 2e-3 if tune == "adapters" else float(f"{0.1 / info.width:.1g}")
    size_defaults = {
        "language": {"tokenizer": "pretrained", "window": window, "model": model_defaults},
        "train": {
            "steps": steps,
            "batch_size": batch,
            "optimizer": {"type": "adamw", "lr": learning_rate},
            "schedule": {"type": "linear", "warmup": min(5, steps // 4)},
            "clip": 1.0,
        },
        "evaluate": {"every": max(MIN_VALIDATION_INTERVAL, tokens // window // batch)},
        "log": {"every": 5},
    }
    choices.append(
        f"Tuning {info.name} (language.model.name), with its own tokens (language.model.tune={tune})."
    )
    return Plan(loading.resolve(deep_merge(defaults, size_defaults), user_config), choices)


def _reject_scratch_settings(user_config: UserConfig, start_settings: Values) -> None:
    """Raise an error if a setting or the warm start applies only to a model trained from scratch."""
    if start_settings and start_settings["model"]["type"] != "pretrained":
        raise PacelineError(
            f"{user_config.place(('start_from', 'run'))}: that run began from scratch, so its weights "
            "do not fit a pretrained model. Start from one or the other."
        )
    defaults, language = Language().plain(), user_config.get("language") or {}
    unused_keys: list[tuple[str, ...]] = [("recipe",)] * bool(user_config.get("recipe"))
    unused_keys += [("language", "tokenizer")] * (language.get("tokenizer", "pretrained") != "pretrained")
    unused_keys += [
        ("language", key)
        for key in ("vocabulary", "min_count", "sampled_words", "ngrams", "recent")
        if language.get(key, defaults[key]) != defaults[key]
    ]
    unused_keys += [
        (*_MODEL, key)
        for key, value in (language.get("model") or {}).items()
        if key in Recurrent.model_fields and (key not in Causal.model_fields or value != "pretrained")
    ]
    if unused_keys:
        raise PacelineError(
            f"{user_config.place(unused_keys[0])}: {to_dotted_key(unused_keys[0])} is for a model "
            "from scratch, and has no effect on a pretrained one. Leave out one or the other."
        )
