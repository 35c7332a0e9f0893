"""The process that turns a network into an ONNX graph, and holds the two to the same answers."""

import dataclasses
import io
import json
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch

from paceline.errors import PacelineError, counted, shorten
from paceline.families import family_named
from paceline.run.graph import CHECKED_SHAPES, Graph, Ports
from paceline.run.onnx import open_session
from paceline.run.saved import GRAPH, WEIGHTS, SavedModel, read_model
from paceline.workflows.export import Traced

OPSET = 18
TOLERANCE = 1e-4
"""Of an output's largest value, or of 1."""
MAX_BYTES = 2_000_000_000


def convert(saved: SavedModel, trust_code: bool) -> tuple[bytes, Traced]:
    if len(saved.files[WEIGHTS]) > MAX_BYTES:
        raise PacelineError(
            f"{saved.location}: its weights are over the 2 GB that one ONNX file holds. Serve the run itself."
        )
    saved = dataclasses.replace(saved, settings=saved.settings | {"machine": {"device": "cpu"}})
    saved.require_trust(trust_code)
    module = family_named(saved.kind).graph(saved)
    try:
        content = _trace(module)
        session = open_session(dataclasses.replace(saved, files={GRAPH: content}))
        difference = max(_difference(*comparison) for comparison in module.compared(session))
    except Exception as error:  # a user's class or a pretrained model can fail in any way
        cause = shorten(str(error).strip().partition("\n")[0], 400).rstrip(".")
        raise PacelineError(
            f"{saved.location}: this network cannot be exported: {cause}. If it has a class of your own, "
            "keep Python from branching on its tensors and their sizes. `predict` and `serve` work on the "
            "run itself."
        ) from error
    ports = onnx.load_from_string(content).graph
    return content, {
        "inputs": _shapes(ports.input),
        "outputs": _shapes(ports.output),
        "checked_shapes": CHECKED_SHAPES,
        "largest_difference": difference,
    }


def _trace(module: Graph) -> bytes:
    """The tracing exporter is several times quicker than torch.export, and keeps an LSTM's time axis free."""
    names, file = [*module.example, *module.outputs], io.BytesIO()
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, module.example.values())),
            file,  # type: ignore[arg-type]
            input_names=list(module.example),
            output_names=module.outputs,
            dynamic_axes={name: dict(enumerate(["rows", *module.free_axes(name)])) for name in names},
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    # The exporter leaves some fixed sizes of the outputs unknown, such as the number of words.
    feed = map(torch.from_numpy, module.example.values())
    with torch.no_grad():
        for port, output in zip(model.graph.output, module(*feed), strict=True):
            free = 1 + len(module.free_axes(port.name))
            for axis, size in list(zip(port.type.tensor_type.shape.dim, output.shape, strict=False))[free:]:
                axis.dim_value = size
    return model.SerializeToString()


def _difference(shape: tuple[int, int], wanted: Ports, given: Ports) -> float:
    largest = 0.0
    for name, expected in wanted.items():
        found = given[name]
        if expected.dtype.kind == "i":  # choices, which torch stops making once every row has ended
            differing = (expected != found[:, : expected.shape[1]]).any(1).sum()
            agrees = differing <= (len(found) > 1)  # rounding may settle one near tie the other way
        elif agrees := found.shape == expected.shape:
            difference = float(np.abs(found - expected).max())
            largest, agrees = (
                max(largest, difference),
                difference <= TOLERANCE * max(1, np.abs(expected).max()),
            )
        if not agrees:
            size = f"{counted(shape[0], 'row')} of length {shape[1]}"
            raise ValueError(f'the graph gives another "{name}" than torch for {size}')
    return largest


def _shapes(ports: Any) -> dict[str, list[int | str]]:
    return {
        p.name: [axis.dim_param or axis.dim_value for axis in p.type.tensor_type.shape.dim] for p in ports
    }


def main(answers: BinaryIO, folder: str, place: str, trust_code: bool) -> None:
    warnings.simplefilter("ignore")  # the tracer warns of what might go wrong, and the check finds what did
    try:
        content, traced = convert(dataclasses.replace(read_model(folder), location=place), trust_code)
        Path(folder, GRAPH).write_bytes(content)
        outcome = json.dumps(traced)
    except PacelineError as error:
        outcome = json.dumps({"error": str(error)})
    answers.write(outcome.encode() + b"\n")
    answers.flush()
