"""What a config names, whatever the family: its splits, and the run that it starts from."""

import hashlib
from typing import Any

from paceline import notices, storage
from paceline.config.data import Data
from paceline.config.loading import SPLITS, is_path_key, named_code
from paceline.config.user_config import Stated, dotted, flattened
from paceline.config.validation import validate
from paceline.data.read import find_splits
from paceline.errors import PacelineError, quoted
from paceline.run.saved import WEIGHTS, SavedModel, read_model


def with_split_files(stated: Stated) -> Stated:
    """A copy in which a folder of splits has become its files."""
    if (train := stated.get("data", "train")) is None:
        raise PacelineError(f'{stated.place(("data",))}: "data.train" is missing. Name the training data.')
    amended = stated.copy()
    for split, path in {} if "train" in stated.frames else (find_splits(train) or {}).items():
        if split == "train" or stated.get("data", split) is None:
            amended.set(("data", split), path, stated.place(("data", "train")))
            notices.inform(f"Using {storage.redact(path)} (data.{split}).")
    return amended


def data_settings(stated: Stated) -> Data:
    return validate(Data, stated.get("data"), stated)


def split_sources(stated: Stated) -> dict[str, Any]:
    """Each split's location, or its table in memory."""
    return {s: stated.frames.get(s, path) for s in SPLITS if isinstance(path := stated.get("data", s), str)}


def read_start(stated: Stated, kind: str) -> SavedModel | None:
    """The model that a warm start begins with."""
    if (location := stated.get("start_from", "run")) is None:
        return None
    saved = read_model(location)
    if WEIGHTS not in saved.files or saved.kind != kind:
        raise PacelineError(
            f"{saved.location}: this is not a trained run of the same kind. Start from one that is."
        )
    if unstated := set(named_code(saved.settings).values()) - set(named_code(stated.values).values()):
        raise PacelineError(
            f"{saved.location}: this model runs {quoted(unstated)}. If you trust it, name it in your config."
        )
    return saved


def side_hashes(stated: Stated, start: SavedModel | None) -> dict[str, str]:
    """Of word vectors and of the starting weights, by the key of the setting that names each."""
    hashes = {
        dotted(key): storage.sha256(value)
        for key, value in flattened(stated.values).items()
        if is_path_key(key) and key[-1] == "vectors" and value
    }
    return hashes | ({"start_from.run": hashlib.sha256(start.files[WEIGHTS]).hexdigest()} if start else {})
