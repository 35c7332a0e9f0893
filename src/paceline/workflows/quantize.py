"""Quantizing an exported network to 8 bits, and measuring what that changes."""

import logging
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import safetensors.numpy

from paceline import notices, storage
from paceline.config.data import Data
from paceline.config.user_config import IN_MEMORY, Values
from paceline.data.read import Chunk, Table, open_table
from paceline.errors import PacelineError, import_extra
from paceline.families import get_family
from paceline.run.family import Options
from paceline.run.folder import HELD_OUT
from paceline.run.record import flat_scores, is_run, main_metric, read_record
from paceline.run.saved import GRAPH, SavedModel

MIN_WEIGHTS = 16_384
"""A smaller matrix saves next to nothing, and is often the last layer, where rounding matters most."""
SCORED_ROWS, TIMED_SECONDS = 2_000, 1.0


class Quantization(TypedDict):
    """What `--quantize` changed. Each pair is of the float32 export, and then of the 8-bit one."""

    bytes: list[int]
    row_seconds: list[float]
    scores: dict[str, list[float]]
    scored_on: str | None


def quantize_graph(graph: bytes) -> bytes | None:
    """Return a graph whose large matrices and embeddings have 8 bits, by ONNX Runtime's dynamic quantization.

    Convolutions stay as they are, since its integer ones are slower than float32. If there is no large
    matrix, return None.
    """
    onnx, tool = (import_extra(name, "onnx", "Quantizing") for name in ("onnx", "onnxruntime.quantization"))
    model = onnx.load_from_string(graph)
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}

    def is_worthwhile(node: Any) -> bool:
        weights = [shapes[name] for name in node.input if math.prod(shapes.get(name, ())) >= MIN_WEIGHTS]
        return any(len(shape) == 2 or node.op_type == "LSTM" for shape in weights)

    if not any(map(is_worthwhile, model.graph.node)):
        return None
    # The tool turns each Gemm into a MatMul, and adds that to its name.
    kept = [
        node.name + end for node in model.graph.node if not is_worthwhile(node) for end in ("", "_MatMul")
    ]
    with tempfile.TemporaryDirectory(prefix="paceline-export-") as folder:
        logging.disable(logging.WARNING)  # it logs advice for its own users to the root logger
        try:
            tool.quantize_dynamic(
                model,
                output := Path(folder, GRAPH),
                op_types_to_quantize=["MatMul", "Gather", "LSTM"],
                nodes_to_exclude=kept,
                per_channel=True,
                reduce_range=True,  # otherwise products overflow on x86 processors without VNNI
            )
        finally:
            logging.disable(logging.NOTSET)
        return output.read_bytes()


def measure(
    run: str, exports: list[SavedModel], make_call: Callable[[Any], Callable[[], Any]]
) -> Quantization:
    """Return the size, the time for one row and the validation scores of the exports of `run`."""
    models = [get_family(saved.kind).load(saved) for saved in exports]
    calls, times, end = list(map(make_call, models)), list[list[float]](), time.perf_counter() + TIMED_SECONDS
    with notices.silence():
        while len(times) < 5 or time.perf_counter() < end:
            times.append(list(map(_time, calls)))
    try:
        with notices.silence():
            scored_on, scores = _score(run, models)
    except PacelineError as error:
        scored_on, scores = None, {}
        notices.warn(
            f"The change in the score was not measured. {error} Test it with `paceline compare --on`."
        )
    sizes = [sum(map(len, saved.files.values())) for saved in exports]
    row_seconds = list(map(statistics.median, zip(*times, strict=True)))
    return {"bytes": sizes, "row_seconds": row_seconds, "scores": scores, "scored_on": scored_on}


def _time(call: Callable[[], Any]) -> float:
    call()  # the other model has just pushed this one out of the processor's caches
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _score(run: str, models: list[Any]) -> tuple[str, dict[str, list[float]]]:
    """Return a description of the run's held-out data, and each model's main scores on it."""
    if not is_run(run):
        raise PacelineError("Only a run's folder says where its validation data is.")
    data = Data.model_validate(read_record(run).settings["data"])
    split = "valid" if isinstance(data.valid, str) else "test" if data.test else "train"
    if (source := getattr(data, split)) in (IN_MEMORY, "-"):
        raise PacelineError("The run's rows came from no file.")
    if models[0].saved.kind != "rows":
        if split == "train":
            raise PacelineError("The run has no validation or test file.")
        results = [get_family(m.saved.kind).evaluate(m, source, Options())[0] for m in models]
        return storage.redact(source), {"perplexity": [result["perplexity"] for result in results]}
    names = [*models[0].preprocessor.inputs, *models[0].preprocessor.heads]
    table = open_table(source, data.read, expected=names, max_bad_rows=data.max_bad_rows)
    if split == "train":
        table = _select_validation_rows(run, table)
    results = [model.score(table).result() for model in models]
    keys = [f"{name}/{main_metric(scores)}" for name, scores in results[0]["heads"].items()]
    scores: Values = {key: [flat_scores(result)[key] for result in results] for key in keys}
    kind = "test rows" if split == "test" else "validation rows"
    if split == "train" and (data.is_cross_validated or data.time):
        kind = "rows that the final model trained on"
    return f"{results[0]['rows']:,} {kind}", scores


def _select_validation_rows(run: str, table: Table) -> Table:
    """Return a sample of the rows that a run held out of its training table."""
    if not storage.exists(file := storage.join(run, HELD_OUT)):
        raise PacelineError("The run kept no validation rows.")
    rows = np.sort(safetensors.numpy.load(storage.read(file))["batch/rows"])
    rows = rows[:: -(-len(rows) // SCORED_ROWS)]

    def read() -> Iterator[Chunk]:
        start = 0
        for chunk in table.chunks():
            yield chunk.only(np.isin(start + np.arange(len(chunk)), rows))
            start += len(chunk)

    return replace(table, parts=[replace(table.parts[0], columns=table.columns, read=read)])
