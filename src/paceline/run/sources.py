"""The sources that a config of any family names: its data splits, and the run that it starts from."""

import hashlib
from typing import Any

from paceline import notices, storage
from paceline.config.data import Data
from paceline.config.loading import SPLITS, find_custom_classes, is_path_key
from paceline.config.user_config import UserConfig, flatten_settings, to_dotted_key
from paceline.config.validation import validate
from paceline.data.read import find_splits
from paceline.errors import PacelineError, quote_all
from paceline.run.saved import WEIGHTS, SavedModel, read_model


def with_split_files(user_config: UserConfig) -> UserConfig:
    """Return a copy of the config in which a folder of splits is replaced by each split's file."""
    if (train := user_config.get("data", "train")) is None:
        raise PacelineError(
            f'{user_config.place(("data",))}: "data.train" is missing. Name the training data.'
        )
    amended = user_config.copy()
    for split, path in {} if "train" in user_config.frames else (find_splits(train) or {}).items():
        if split == "train" or user_config.get("data", split) is None:
            amended.set(("data", split), path, user_config.place(("data", "train")))
            notices.inform(f"Using {storage.redact(path)} (data.{split}).")
    return amended


def data_settings(user_config: UserConfig) -> Data:
    return validate(Data, user_config.get("data"), user_config)


def split_sources(user_config: UserConfig) -> dict[str, Any]:
    """Return each split's location, or its table if that is in memory."""
    paths = {name: user_config.get("data", name) for name in SPLITS}
    return {name: user_config.frames.get(name, path) for name, path in paths.items() if isinstance(path, str)}


def read_warm_start(user_config: UserConfig, kind: str) -> SavedModel | None:
    """Read the model that `start_from.run` names for a warm start, if there is one."""
    if (location := user_config.get("start_from", "run")) is None:
        return None
    saved = read_model(location)
    if WEIGHTS not in saved.files or saved.kind != kind:
        raise PacelineError(
            f"{saved.location}: this is not a trained run of the same kind with a network. "
            "Start from one that is."
        )
    trusted = set(find_custom_classes(user_config.values).values())
    if untrusted := set(find_custom_classes(saved.settings).values()) - trusted:
        raise PacelineError(
            f"{saved.location}: this model runs {quote_all(untrusted)}. If you trust it, "
            "name it in your config."
        )
    return saved


def weight_source_hashes(user_config: UserConfig, start: SavedModel | None) -> dict[str, str]:
    """Return hashes of the word vectors and the warm-start weights, keyed by the setting that names each."""
    hashes = {
        to_dotted_key(key): storage.sha256(value)
        for key, value in flatten_settings(user_config.values).items()
        if is_path_key(key) and key[-1] == "vectors" and value
    }
    return hashes | ({"start_from.run": hashlib.sha256(start.files[WEIGHTS]).hexdigest()} if start else {})
