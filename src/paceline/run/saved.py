"""A model folder: `model.json`, the weights, and whatever else is needed to predict."""

import contextlib
import hashlib
import json
from dataclasses import dataclass, field

from paceline import storage
from paceline.config.loading import find_custom_classes
from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values
from paceline.config.validation import validate
from paceline.errors import PacelineError, quote_all, require_format
from paceline.storage.checksummed_json import hash_json

FORMAT = 3
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"
GRAPH = "model.onnx"
MEMBER_LIST = "members.json"
SCORES = "scores.json"
BASELINES = "baselines.json"
"""An export's file of its scores' confidence intervals and baselines, which a run has in its analysis."""

Files = dict[str, bytes]


@dataclass(frozen=True)
class SavedModel:
    """The settings and files of a model folder, held in memory."""

    kind: str
    """The family: "rows", "language", "forecast", or "module" for a user's own network."""
    settings: Values
    """The part of the config that the model needs."""
    files: Files
    fitted: Values = field(default_factory=dict)
    """The values that were fitted on the validation data after training, such as temperatures."""
    location: str = ""

    def config(self) -> Config:
        data = self.settings.get("data", {}) | {"train": ""}
        return validate(Config, self.settings | {"data": data}, UserConfig(places={(): self.location}))

    def model_id(self) -> str:
        """Return a short hash of all that the predictions depend on, such as the weights and a threshold."""
        settings = {name: section for name, section in self.settings.items() if name != "machine"}
        hashes = {name: _sha256(content) for name, content in self.files.items()}
        return hash_json([settings, self.fitted, hashes])[:16]

    def require_trust(self, trust_code: bool) -> None:
        """Raise an error if the model needs to run custom code and `trust_code` is false.

        An export runs no custom code, and a custom loss is not needed to predict.
        """
        code = [value for key, value in find_custom_classes(self.settings).items() if key[-1] != "loss"]
        if code and not trust_code and GRAPH not in self.files:
            raise PacelineError(
                f"{self.location}: this model needs to import and run {quote_all(code)}. If you trust it, "
                "add --trust-code, or trust_code=True in Python."
            )


def model_settings(config: Config) -> Values:
    """Return the config sections that prediction needs: the model's, and a few keys of `data`."""
    plain = config.plain()
    del plain["data"]["read"]["query"]  # it chose the training rows, and may name some
    settings = {"data": {key: plain["data"][key] for key in ("read", "missing", "merge_labels")}}
    settings |= {section: plain[section] for section in ("inputs", "heads", "trunk", "language")}
    # Only this tells a network that merely holds a pretrained encoder from one that earned no weight.
    members = plain["blend"]["members"]
    return settings if "network" in members else settings | {"blend": {"members": members}}


def write_model(folder: str, model: SavedModel) -> None:
    """Write a model so that at every moment the folder holds one that loads: the old or the new."""
    location = storage.join(folder, DESCRIPTION)
    hashes = {name: [_sha256(content)] for name, content in sorted(model.files.items())}

    with contextlib.suppress(storage.NotFound, ValueError, KeyError, TypeError):
        old = json.loads(storage.read(location))
        if old["sha256"] != hashes:
            # While its files are replaced, the old description must accept either version of each.
            either = {
                name: [*hashes.get(name, []), *old_hashes][:3] for name, old_hashes in old["sha256"].items()
            }
            storage.write(location, json.dumps(old | {"sha256": either}, indent=1).encode())
    for name, content in model.files.items():
        storage.write(storage.join(folder, name), content)
    description = {"format": FORMAT, "kind": model.kind, "settings": model.settings, "fitted": model.fitted}
    storage.write(location, json.dumps(description | {"sha256": hashes}, indent=1).encode())


def read_model(location: str) -> SavedModel:
    """Read and verify the model at `location`: a run folder, its `model` folder, or an export."""
    folder = model_folder(location)
    place = storage.redact(folder)
    try:
        description = json.loads(storage.read(storage.join(folder, DESCRIPTION)))
        require_format(description["format"], FORMAT, place, "this model")
        hashes = dict(description["sha256"])
        kind, settings, fitted = description["kind"], description["settings"], description["fitted"]
    except (ValueError, KeyError, TypeError):
        raise _damaged_error(place, DESCRIPTION) from None
    files = {}
    for name, allowed in hashes.items():
        if name.startswith("/") or ".." in name.split("/"):
            raise _damaged_error(place, DESCRIPTION)
        files[name] = storage.read(storage.join(folder, name))
        if _sha256(files[name]) not in allowed:
            raise _damaged_error(place, name)
    return SavedModel(kind, settings, files, fitted, place)


def model_folder(location: str) -> str:
    """Return the folder that holds `model.json`: either `location` or its `model` subfolder."""
    for folder in (location, storage.join(location, "model")):
        if storage.exists(storage.join(folder, DESCRIPTION)):
            return folder
    place = storage.redact(location)
    if storage.exists(storage.join(location, "config.yaml")):
        raise PacelineError(f"{place}: this run has no model yet. Repeat its train command to finish it.")
    cause = f"it holds no {DESCRIPTION}" if storage.exists(location) else "there is no such folder"
    raise PacelineError(f"{place}: {cause}. Give the folder of a run, a model or an export.")


def _damaged_error(place: str, name: str) -> PacelineError:
    return PacelineError(
        f"{place}: {name} is damaged. Copy the folder again, or repeat the run's train command to rebuild it."
    )


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
