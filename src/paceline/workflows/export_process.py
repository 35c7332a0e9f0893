"""The process that turns a network into an ONNX graph, and holds the two to the same answers."""

import dataclasses
import io
import json
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.errors import PacelineError, counted, shorten
from paceline.families import _backend
from paceline.rows.decisions import Arrays
from paceline.rows.heads.text import END
from paceline.rows.layout import Layout
from paceline.run.onnx import LOG_PROBABILITIES, NEXT, TOKENS, open_graph
from paceline.run.saved import GRAPH, WEIGHTS, SavedModel, read_model
from paceline.workflows.export import OUTCOME
from paceline.workflows.export_probes import FREE_AXES, Probe, probe_batch

OPSET = 18
TRACED_SHAPE = (3, 7)
CHECKED_SHAPES = [(1, 1), (1, 12), (5, 1), (2, 4), (9, 33)]
"""Rows and length."""
TOLERANCE = 1e-4
"""Of an output's largest value, or of 1."""
MAX_BYTES = 2_000_000_000

Comparison = tuple[tuple[int, int], Arrays, Arrays]
"""A shape, and the outputs of torch and of the graph at it."""


class RowGraph(nn.Module):
    def __init__(self, backend: Any, layout: Layout) -> None:
        super().__init__()
        self.task, self._backend, self._layout = backend.task, backend, layout
        self.example = self._batch(TRACED_SHAPE)
        self.outputs = list(backend(self.example))

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        outputs = self.task(dict(zip(self.example, arrays, strict=True)))
        return tuple(outputs[name] for name in self.outputs)

    def free_axes(self, name: str) -> list[str]:
        column, _, part = name.rpartition("/")
        return [f"{column}_{axis}" for axis in FREE_AXES.get(part, [])]

    def compared(self, graph: Any) -> Iterator[Comparison]:
        for shape in CHECKED_SHAPES:
            batch = self._batch(shape)
            yield shape, self._backend(batch), graph(batch)

    def _batch(self, shape: tuple[int, int]) -> Arrays:
        return probe_batch(self._layout, Probe(np.random.default_rng(shape), *shape))


class LanguageGraph(nn.Module):
    def __init__(self, backend: Any) -> None:
        super().__init__()
        self.network, self._backend = backend.network, backend
        states = {
            f"state_{layer}_{kind}": part.numpy()
            for layer, state in enumerate(self.network.zero_state(TRACED_SHAPE[0]))
            for kind, part in zip("hc", state, strict=False)
        }
        self.example = {TOKENS: self._tokens(TRACED_SHAPE), **states}
        self.outputs = [LOG_PROBABILITIES, *(NEXT + name for name in states)]

    def forward(self, tokens: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        network, size = self.network, len(parts) // len(self.network.layers)
        features, _, ends = network.read(tokens, [parts[i : i + size] for i in range(0, len(parts), size)])
        # As a matrix, the product shares a tied embedding instead of storing its transpose too.
        scores = F.linear(features.transpose(0, 1).flatten(0, 1), network.output.weight, network.bias)
        log_chances = scores.log_softmax(1).view(*tokens.shape, network.output.num_embeddings)
        return log_chances, *(part for state in ends for part in state)

    def free_axes(self, name: str) -> list[str]:
        return ["time"] if name in (TOKENS, LOG_PROBABILITIES) else []

    def compared(self, graph: Any) -> Iterator[Comparison]:
        """The graph reads each text twice, in two calls that only the state connects."""
        for shape in CHECKED_SHAPES:
            tokens = self._tokens(shape)
            first, _, state = graph.distribute(tokens, None)
            given = np.concatenate([first, graph.distribute(tokens, state)[0]], 1)
            wanted = self._backend.distribute(np.tile(tokens, 2), None)[0]
            yield shape, {LOG_PROBABILITIES: wanted}, {LOG_PROBABILITIES: given}

    def _tokens(self, shape: tuple[int, int]) -> np.ndarray:
        return np.random.default_rng(shape).integers(0, self.network.output.num_embeddings, shape)


def convert(saved: SavedModel, trust_code: bool) -> tuple[bytes, dict[str, Any]]:
    if len(saved.files[WEIGHTS]) > MAX_BYTES:
        raise PacelineError(
            f"{saved.location}: its weights are over the 2 GB that one ONNX file holds. Serve the run itself."
        )
    saved = dataclasses.replace(saved, settings=saved.settings | {"machine": {"device": "cpu"}})
    layout = Layout.from_files(saved.files) if saved.kind == "rows" else None
    backend = _backend(saved, layout, trust_code)
    module = RowGraph(backend, layout) if layout else LanguageGraph(backend)
    try:
        content = _trace(module)
        graph = open_graph(dataclasses.replace(saved, files={GRAPH: content}))
        difference = max(_difference(*comparison) for comparison in module.compared(graph))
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


def _trace(module: RowGraph | LanguageGraph) -> bytes:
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


def _difference(shape: tuple[int, int], wanted: Arrays, given: Arrays) -> float:
    largest = 0.0
    for name, expected in wanted.items():
        found = given[name]
        if name.endswith("/written"):
            missing = found.shape[1] - expected.shape[1]
            differing = (np.pad(expected, ((0, 0), (0, missing)), constant_values=END) != found).any(1).sum()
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


def main(folder: str, place: str, trust_code: bool) -> None:
    warnings.simplefilter("ignore")  # the tracer warns of what might go wrong, and the check finds what did
    try:
        content, outcome = convert(dataclasses.replace(read_model(folder), location=place), trust_code)
        Path(folder, GRAPH).write_bytes(content)
    except PacelineError as error:
        outcome = {"error": str(error)}
    Path(folder, OUTCOME).write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
    os._exit(0)  # taking torch apart would cost half a second
