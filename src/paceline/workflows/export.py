"""The `export` command, which writes a model for ONNX Runtime, or a generator for transformers."""

import dataclasses
import functools
import json
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypedDict

from paceline import notices, storage
from paceline.children import Child
from paceline.config.user_config import shell_override
from paceline.errors import PacelineError, import_extra, quote_all
from paceline.families import get_family, override_settings
from paceline.rows.analysis.example_row import hash_legacy_values, read_example_row
from paceline.run.folder import list_model_files, require_outside
from paceline.run.onnx import beam_search_head
from paceline.run.record import read_baselines
from paceline.run.saved import (
    BASELINES,
    DESCRIPTION,
    GRAPH,
    WEIGHTS,
    SavedModel,
    model_folder,
    read_model,
    write_model,
)
from paceline.workflows.drift import summarise_reference
from paceline.workflows.quantize import Quantization, measure, quantize_graph


class TraceResult(TypedDict):
    """The input and output shapes of an ONNX graph, and how closely it matched torch."""

    inputs: dict[str, list[int | str]]
    outputs: dict[str, list[int | str]]
    checked_shapes: list[tuple[int, int]]
    largest_difference: float


class ExportResult(TraceResult):
    """The result of an ONNX export, as `export --json` prints it."""

    output: str
    bytes: int
    kind: str
    model_id: str
    quantized: Quantization | None


def export(
    run: str,
    output: str,
    overrides: Sequence[str] = (),
    trust_code: bool = False,
    reference: Any = None,
    quantize: bool = False,
) -> ExportResult:
    """Export a run's model to the folder `output`, with its network as ONNX.

    The rows of `reference` replace the training rows in the summaries that `drift` compares with.
    With `quantize`, the network's weights have 8 bits.
    Nothing is written until the graph has matched torch and the exported model has made a prediction.
    """
    saved = _prepare_for_export(override_settings(read_model(storage.resolve(run)), overrides))
    folder = storage.resolve(output)
    _check_output_folder(folder)
    require_outside(output, model_folder(storage.resolve(run)))
    files = {name: content for name, content in saved.files.items() if name != WEIGHTS}
    outcome: TraceResult = {"inputs": {}, "outputs": {}, "checked_shapes": [], "largest_difference": 0.0}
    if WEIGHTS in saved.files:  # the other members are plain arrays already
        for module in ("onnx", "onnxruntime"):
            if not find_spec(module):
                import_extra(module, "onnx", "Exporting")
        files[GRAPH], outcome = _traced(saved, trust_code)
    exported, quantized = dataclasses.replace(saved, files=files), None
    with notices.silence():
        _make_trial_call(get_family(saved.kind).load(exported))()
    if reference is not None:
        files |= summarise_reference(exported, reference)
    if quantize and GRAPH in files and (graph := quantize_graph(files[GRAPH])):
        plain, files = exported, files | {GRAPH: graph}
        exported = dataclasses.replace(saved, files=files)
        quantized = measure(storage.resolve(run), [plain, exported], _make_trial_call)
    elif quantize:
        notices.inform("This model has no network with a large matrix, so there is nothing to quantize.")
    is_new = not storage.exists(folder)
    try:
        _write_export(folder, exported)
    except BaseException:
        if is_new:
            storage.remove_files(folder, [*files, DESCRIPTION])
        raise
    return {
        "output": storage.redact(output),
        "bytes": sum(map(len, files.values())),
        "kind": saved.kind,
        "model_id": exported.model_id(),
        "quantized": quantized,
        **outcome,
    }


def _make_trial_call(loaded: Any) -> Callable[[], Any]:
    """Return a call that predicts with a loaded export as its user will, for a made-up input."""
    saved = loaded.saved
    if saved.kind == "forecast":
        return lambda: loaded.forecast(loaded.read(loaded.make_example()), None)
    inputs = saved.settings.get("inputs")
    example = [dict.fromkeys(inputs) | read_example_row(saved.files)] if inputs else "a short text"
    return functools.partial(get_family(saved.kind).public_model(loaded).predict, example)


def _write_export(folder: str, model: SavedModel) -> None:
    """Write `model` to `folder`, and remove the files that only an earlier export there had."""
    files = model.files
    stale = _check_output_folder(folder) - {*files, DESCRIPTION}
    if set(list_model_files(folder)) != set(files):
        # An interrupted export must not load, but the next export must recognise its files as replaceable.
        placeholder = {"sha256": dict.fromkeys([*files, *stale], ())}
        storage.write(storage.join(folder, DESCRIPTION), json.dumps(placeholder).encode())
    for name in stale:
        storage.remove_file(storage.join(folder, name))
    write_model(folder, model)


def _prepare_for_export(saved: SavedModel) -> SavedModel:
    """Return the model as it will be exported, without machine settings, or raise if it cannot be."""
    if GRAPH in saved.files:
        raise PacelineError(f"{saved.location}: this is an export already. Copy it, or export its run.")
    if saved.kind == "module":
        raise PacelineError(
            f"{saved.location}: this model came from `fit`, so only your own class can run it. "
            f"Load {WEIGHTS} into that, and call torch.onnx.export."
        )
    if _find_generator_class(saved):
        raise PacelineError(
            f"{saved.location}: a pretrained generator cannot be exported to ONNX. Add --format "
            "transformers, or serve the run itself."
        )
    if name := beam_search_head(saved):
        raise PacelineError(
            f'{saved.location}: head "{name}" decodes with beam search, which cannot be exported. '
            f"To export it with greedy decoding, add {shell_override(('heads', name, 'beams'), 1)}."
        )
    settings = {name: section for name, section in saved.settings.items() if name != "machine"}
    files = hash_legacy_values(saved.files) if saved.kind == "rows" else saved.files
    files = files | {BASELINES: json.dumps(read_baselines(saved)).encode()}
    return dataclasses.replace(saved, settings=settings, files=files)


def _check_output_folder(folder: str) -> set[str]:
    """Return the file names of any earlier export in `folder`. Raise if it holds anything else."""
    shown = storage.redact(folder)
    if storage.exists(folder) and not storage.is_folder(folder):
        raise PacelineError(f"{shown}: this is a file, and an export is a folder. Name another with -o.")
    names = {name for name in storage.list_names(folder) if not storage.is_partial(name)}
    listed = set(list_model_files(folder))
    if foreign := sorted(names - ({DESCRIPTION, *listed} if listed and WEIGHTS not in listed else set())):
        raise PacelineError(
            f"{shown}: this folder holds {quote_all(foreign)}, which no export wrote, and it was not "
            "touched. Name a new or empty folder with -o."
        )
    return names


def _traced(saved: SavedModel, trust_code: bool) -> tuple[bytes, TraceResult]:
    """Convert the network to ONNX in a subprocess, and return the graph and the result of its check.

    The exporter keeps global state, so a second LSTM export in one process would freeze a dynamic axis.
    """
    with tempfile.TemporaryDirectory(prefix="paceline-export-") as name:
        write_model(name, saved)
        with Child("paceline.workflows.export_process", name, saved.location, trust_code) as child:
            child.stdin.close()
            if not (line := child.answers().readline()):
                code = child.process.wait()
                raise RuntimeError(f"The exporting process ended with code {code}:\n{child.output()}")
        if "error" in (outcome := json.loads(line)):
            raise PacelineError(outcome["error"])
        return Path(name, GRAPH).read_bytes(), outcome


class GeneratorExportResult(TypedDict):
    """The result of an export in the transformers format, as `export --json` prints it."""

    output: str
    bytes: int
    loader: str
    """This names the transformers class that loads the folder."""


def _find_generator_class(saved: SavedModel) -> str | None:
    """Return the name of the transformers class that loads the model's pretrained generator, if any."""
    if (saved.settings.get("language") or {}).get("tokenizer") == "pretrained":
        return "AutoModelForCausalLM"
    heads = (saved.settings.get("heads") or {}).values()
    return "AutoModelForSeq2SeqLM" if any(head.get("decoder") == "pretrained" for head in heads) else None


def export_generator(
    run: str, output: str, overrides: Sequence[str], trust_code: bool, reference: Any, quantize: bool
) -> GeneratorExportResult:
    """Write a run's fine-tuned generator to the new folder `output`, for `from_pretrained` to load."""
    if quantize or reference is not None:
        raise PacelineError("--quantize and --reference are for the ONNX format. Leave them out.")
    saved, folder = override_settings(read_model(storage.resolve(run)), overrides), storage.resolve(output)
    if not (loader := _find_generator_class(saved)) or WEIGHTS not in saved.files:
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
        files = sorted(Path(staged).iterdir(), key=lambda file: file.name == "config.json")
        try:
            for file in files:
                storage.write(storage.join(folder, file.name), file.read_bytes())
        except BaseException:
            for file in files:
                storage.remove_file(storage.join(folder, file.name))
            raise
        size = sum(file.stat().st_size for file in files)
    return {"output": storage.redact(output), "bytes": size, "loader": loader}
