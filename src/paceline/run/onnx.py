"""Exported networks on ONNX Runtime, behind the NumPy interfaces that the models use. No torch."""

import os
from typing import Any

import numpy as np

from paceline.config.training import Machine
from paceline.errors import PacelineError, import_extra
from paceline.rows.decisions import Arrays
from paceline.run.saved import GRAPH, SavedModel

TOKENS, LOG_PROBABILITIES, NEXT = "tokens", "log_probabilities", "next_"
"""A language graph's input and output, and the prefix of the output that continues each state."""
_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}
_NGRAMS_AT_ONCE = 1 << 14
_CHANCES_AT_ONCE = 1 << 23


class OnnxRows:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._types = {port.name: _TYPES[port.type] for port in session.get_inputs()}
        self._outputs = [port.name for port in session.get_outputs()]
        self._bags = [name.removesuffix("ngrams") for name in self._types if name.endswith("/ngrams")]

    def __call__(self, batch: Arrays) -> Arrays:
        rows = len(next(batch[name] for name in self._types if name in batch))
        # Only a text head's labels can be absent. Padding in their place scores nothing.
        feed = {
            name: np.asarray(batch[name], kind) if name in batch else np.zeros((rows, 1), kind)
            for name, kind in self._types.items()
        }
        # The graph looks up a vector for each place in a bag, padding too, so a few rows go at a time.
        longest = max((feed[bag + "ngrams"].shape[1] for bag in self._bags), default=1)
        step = max(1, _NGRAMS_AT_ONCE // longest)
        parts = [self._run(feed, slice(start, start + step)) for start in range(0, rows, step)]
        return dict(zip(self._outputs, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def _run(self, whole: Arrays, rows: slice) -> list[np.ndarray]:
        feed = {name: array[rows] for name, array in whole.items()}
        for bag in self._bags:
            used = 1 + np.flatnonzero(feed[bag + "weights"].any(0)).max(initial=0)
            feed |= {name: feed[name][:, :used] for name in (bag + "ngrams", bag + "weights")}
        return self._session.run(None, {name: np.ascontiguousarray(array) for name, array in feed.items()})


class OnnxLanguage:
    """It gives no features, since only the neural cache needs them."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._widths = {port.name: port.shape[1] for port in session.get_inputs() if port.name != TOKENS}
        self._outputs = [LOG_PROBABILITIES, *(NEXT + name for name in self._widths)]
        self._words = session.get_outputs()[0].shape[2]

    def distribute(self, tokens: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        state = state or {name: np.zeros((len(tokens), n), np.float32) for name, n in self._widths.items()}
        feed = {TOKENS: np.ascontiguousarray(tokens, np.int64), **state}
        log_chances, *ends = self._session.run(self._outputs, feed)
        return log_chances, np.empty((*tokens.shape, 0)), dict(zip(self._widths, ends, strict=True))

    def pick(self, tokens: np.ndarray, targets: np.ndarray, state: Any) -> tuple[np.ndarray, np.ndarray, Any]:
        picked = np.empty(tokens.shape, np.float32)
        window = max(1, _CHANCES_AT_ONCE // (len(tokens) * self._words))
        for start in range(0, tokens.shape[1], window):
            part = np.s_[:, start : start + window]
            log_chances, _, state = self.distribute(tokens[part], state)
            picked[part] = np.take_along_axis(log_chances, targets[part][..., None], 2)[..., 0]
        return picked, np.empty((*tokens.shape, 0)), state


def open_graph(saved: SavedModel) -> OnnxRows | OnnxLanguage:
    runtime = import_extra("onnxruntime", "onnx", "Running an export")
    if name := searching_head(saved):
        raise PacelineError(
            f"{saved.location}: an export decodes greedily, and cannot do the beam search that "
            f"heads.{name}.beams asks for. Leave that out, or use the run that it was made from."
        )
    machine, options = saved.config().machine, runtime.SessionOptions()
    options.intra_op_num_threads = _threads(machine)
    options.log_severity_level = 4  # what matters is raised as well
    # Spinning would take the cores from the encoding of the next rows, and from a server's requests.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = _providers(machine.device, runtime.get_available_providers())
    try:
        session = runtime.InferenceSession(saved.files[GRAPH], options, providers)
    except Exception as error:  # its exceptions have no common base
        raise PacelineError(
            f"{saved.location}: ONNX Runtime {runtime.__version__} cannot open {GRAPH}: {error} "
            "Upgrade onnxruntime, or export the run again."
        ) from None
    return OnnxLanguage(session) if saved.kind == "language" else OnnxRows(session)


def searching_head(saved: SavedModel) -> str | None:
    """The first head that is set to decode with beam search."""
    heads = saved.settings.get("heads") or {}
    return next((name for name, head in heads.items() if head.get("beams", 1) != 1), None)


def _threads(machine: Machine) -> int:
    """Left to itself, ONNX Runtime counts the host's cores and not this process's."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return machine.threads or (int(stated) if stated.isdecimal() else allowed)


def _providers(device: str, available: list[str]) -> list[Any]:
    if device in ("auto", "cpu"):
        return ["CPUExecutionProvider"]
    if device == "mps" or "CUDAExecutionProvider" not in available:
        raise PacelineError(
            f'machine.device: this ONNX Runtime cannot run an export on "{device}". Leave the setting out, '
            "or for CUDA install onnxruntime-gpu."
        )
    cuda = {"device_id": int(device.partition(":")[2] or 0), "use_tf32": 0}
    return [("CUDAExecutionProvider", cuda), "CPUExecutionProvider"]
