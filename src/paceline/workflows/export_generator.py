"""The `export --format transformers` command, which saves a fine-tuned generator for that library."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from paceline import storage
from paceline.errors import PacelineError
from paceline.families import get_family, override_settings
from paceline.run.folder import require_outside
from paceline.run.saved import WEIGHTS, SavedModel, model_folder, read_model

CONFIG = "config.json"


class GeneratorExportResult(TypedDict):
    """The result of an export in the transformers format, as `export --json` prints it."""

    output: str
    bytes: int
    loader: str
    """This names the transformers class that loads the folder."""


def find_generator_class(saved: SavedModel) -> str | None:
    """Return the name of the transformers class that loads the model's pretrained generator, if any."""
    if (saved.settings.get("language") or {}).get("tokenizer") == "pretrained":
        return "AutoModelForCausalLM"
    heads = (saved.settings.get("heads") or {}).values()
    return "AutoModelForSeq2SeqLM" if any(head.get("decoder") == "pretrained" for head in heads) else None


def export_generator(
    run: str, output: str, overrides: Sequence[str] = (), trust_code: bool = False
) -> GeneratorExportResult:
    """Write a run's fine-tuned generator to the new folder `output`, for `from_pretrained` to load."""
    saved, folder = override_settings(read_model(storage.resolve(run)), overrides), storage.resolve(output)
    if not (loader := find_generator_class(saved)) or WEIGHTS not in saved.files:
        raise PacelineError(
            f"{saved.location}: the transformers format is for a language model or a text head that was "
            "trained with --pretrained, and this has neither. Leave out --format for ONNX."
        )
    require_outside(output, model_folder(storage.resolve(run)))
    if storage.exists(folder) and (not storage.is_folder(folder) or storage.list_names(folder)):
        raise PacelineError(
            f"{storage.redact(folder)}: something is there already, and it was not touched. Name a new or "
            "empty folder with -o."
        )
    saved.require_trust(trust_code)
    with tempfile.TemporaryDirectory(prefix="paceline-export-") as staged:
        get_family(saved.kind).save_generator(saved, staged)
        # The config goes last, so that a folder that is cut short does not load.
        files = sorted(Path(staged).iterdir(), key=lambda file: file.name == CONFIG)
        try:
            for file in files:
                storage.write(storage.join(folder, file.name), file.read_bytes())
        except BaseException:
            for file in files:
                storage.remove_file(storage.join(folder, file.name))
            raise
        size = sum(file.stat().st_size for file in files)
    return {"output": storage.redact(output), "bytes": size, "loader": loader}
