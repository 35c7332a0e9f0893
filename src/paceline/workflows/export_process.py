"""The subprocess that converts a network to an ONNX graph, and checks that its outputs match torch's."""

import dataclasses
import io
import json
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch

from paceline.errors import PacelineError, pluralize, shorten
from paceline.families import get_family
from paceline.run.graph import CHECKED_SHAPES, Graph, NamedArrays
from paceline.run.onnx import open_session
from paceline.run.saved import GRAPH, WEIGHTS, SavedModel, read_model
from paceline.workflows.export import TraceResult

OPSET = 18
TOLERANCE = 1e-4
"""The tolerance is relative to an output's largest absolute value, or to 1 if that is larger."""
MAX_BYTES = 2_000_000_000


def convert(saved: SavedModel, trust_code: bool) -> tuple[bytes, TraceResult]:
    """Return the model's network as a serialized ONNX graph, with its shapes and the result of its check."""
    if len(saved.files[WEIGHTS]) > MAX_BYTES:
        raise PacelineError(
            f"{saved.location}: its weights are over the 2 GB that one ONNX file holds. Serve the run itself."
        )
    saved = dataclasses.replace(saved, settings=saved.settings | {"machine": {"device": "cpu"}})
    saved.require_trust(trust_code)
    module = get_family(saved.kind).graph(saved)
    try:
        content = _trace(module)
        session = open_session(dataclasses.replace(saved, files={GRAPH: content}))
        difference = max(_compare_outputs(*comparison) for comparison in module.compared(session))
    except Exception as error:  # A user's class or a pretrained model can fail in any way.
        cause = shorten(str(error).strip().partition("\n")[0], 400).rstrip(".")
        raise PacelineError(
            f"{saved.location}: this network cannot be exported: {cause}. If it has a class of your own, "
            "keep Python from branching on its tensors and their sizes. `predict` and `serve` work on the "
            "run itself."
        ) from error
    ports = onnx.load_from_string(content).graph
    return content, {
        "inputs": _get_shapes(ports.input),
        "outputs": _get_shapes(ports.output),
        "checked_shapes": CHECKED_SHAPES,
        "largest_difference": difference,
    }


def _trace(module: Graph) -> bytes:
    """Export `module` by tracing, and return the serialized ONNX graph.

    Tracing is several times faster than `torch.export`, and keeps an LSTM's time axis dynamic.
    """
    names, file = [*module.example, *module.outputs], io.BytesIO()
    feed = tuple(map(torch.from_numpy, module.example.values()))
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            feed,
            file,  # type: ignore[arg-type]
            input_names=list(module.example),
            output_names=module.outputs,
            dynamic_axes={name: dict(enumerate(["rows", *module.free_axes(name)])) for name in names},
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    # The exporter leaves some fixed sizes of the outputs unknown, such as the number of words.
    with torch.no_grad():
        for port, output in zip(model.graph.output, module(*feed), strict=True):
            n_dynamic = 1 + len(module.free_axes(port.name))
            axes = list(zip(port.type.tensor_type.shape.dim, output.shape, strict=False))
            for axis, size in axes[n_dynamic:]:
                axis.dim_value = size
    return model.SerializeToString()


def _compare_outputs(shape: tuple[int, int], torch_outputs: NamedArrays, onnx_outputs: NamedArrays) -> float:
    """Return the largest difference between torch's and ONNX's outputs, or raise if they disagree."""
    largest = 0.0
    for name, expected in torch_outputs.items():
        actual = onnx_outputs[name]
        if expected.dtype.kind == "i":  # These are token ids. Torch stops once every row has ended.
            differing = (expected != actual[:, : expected.shape[1]]).any(1).sum()
            agrees = differing <= (len(actual) > 1)  # Rounding may flip one near tie.
        elif agrees := actual.shape == expected.shape:
            difference = float(np.abs(actual - expected).max())
            largest = max(largest, difference)
            agrees = difference <= TOLERANCE * max(1, np.abs(expected).max())
        if not agrees:
            size = f"{pluralize(shape[0], 'row')} of length {shape[1]}"
            raise ValueError(f'the graph gives another "{name}" than torch for {size}')
    return largest


def _get_shapes(ports: Any) -> dict[str, list[int | str]]:
    """Return the shape of each ONNX input or output, with a name for each dynamic axis."""
    return {
        p.name: [axis.dim_param or axis.dim_value for axis in p.type.tensor_type.shape.dim] for p in ports
    }


def main(answers: BinaryIO, folder: str, location: str, trust_code: bool) -> None:
    """Convert the model in `folder`, save the graph there, and write the result to `answers` as JSON."""
    warnings.simplefilter("ignore")  # The tracer only warns of risks. The check finds real failures.
    try:
        content, traced = convert(dataclasses.replace(read_model(folder), location=location), trust_code)
        Path(folder, GRAPH).write_bytes(content)
        outcome = json.dumps(traced)
    except PacelineError as error:
        outcome = json.dumps({"error": str(error)})
    answers.write(outcome.encode() + b"\n")
    answers.flush()
