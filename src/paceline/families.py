"""Opening a saved model or an export."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from paceline import storage
from paceline.config.loading import apply_overrides, named_code
from paceline.config.schema import Config
from paceline.config.stated import Stated, dotted, flattened, merged
from paceline.config.validation import check_stated
from paceline.errors import PacelineError, quoted
from paceline.run.saved import GRAPH, WEIGHTS, SavedModel, read_model

if TYPE_CHECKING:
    from paceline.language.trained import LanguageModel
    from paceline.rows.trained import RowModel


def load(
    location: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    trust_code: bool = False,
) -> "RowModel | LanguageModel":
    """The model in a run folder, a model folder or an export.

    `overrides` may set `data.*`, `machine.*` and a text head's `beams`. A model that names classes of its
    own imports them only with `trust_code`.
    """
    saved = _overridden(read_model(storage.resolve(os.fspath(location))), overrides)
    if saved.kind == "module":
        raise PacelineError(
            f"{saved.location}: this model came from `fit`, so only your own class can run it. Build that, "
            f"and load {WEIGHTS} into it with safetensors.torch.load_model."
        )
    if saved.kind == "language":
        from paceline.language.trained import LanguageModel

        return LanguageModel(saved, _backend(saved, None, trust_code))
    from paceline.rows.layout import Layout
    from paceline.rows.trained import RowModel

    layout = Layout.from_files(saved.files)
    return RowModel(saved, _backend(saved, layout, trust_code), layout)


def _backend(saved: SavedModel, layout: Any, trust_code: bool) -> Any:
    if GRAPH in saved.files:
        from paceline.run.onnx import open_graph

        return open_graph(saved)
    code = [value for key, value in named_code(saved.settings).items() if key[-1] != "loss"]
    if code and not trust_code:
        raise PacelineError(
            f"{saved.location}: this model needs to import and run {quoted(code)}. If you trust it, add "
            "--trust-code, or trust_code=True in Python."
        )
    from paceline.rows.network.backend import open_network

    return open_network(saved, layout)


def _overridden(saved: SavedModel, overrides: Mapping[str, Any] | Sequence[str]) -> SavedModel:
    stated = Stated()
    apply_overrides(stated, overrides)
    if stated.values:
        check_stated(Config, stated)
    for key in flattened(stated.values):
        is_beams = key[0] == "heads" and key[-1] == "beams" and key[1] in saved.settings["heads"]
        if key[0] not in ("data", "machine") and not is_beams:
            raise PacelineError(
                f'{stated.place(key)}: "{dotted(key)}" cannot change after training. Only data.*, '
                "machine.* and a text head's beams can."
            )
    return dataclasses.replace(
        saved, settings=merged(saved.settings, merged({"data": {"max_bad_rows": 0}}, stated.values))
    )
