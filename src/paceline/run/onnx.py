"""Opening an exported graph with ONNX Runtime, without importing torch."""

import os
from typing import Any

from paceline.config.user_config import to_dotted_key
from paceline.errors import PacelineError, import_extra
from paceline.process import usable_cores
from paceline.run.saved import GRAPH, SavedModel


def open_session(saved: SavedModel) -> Any:
    """Create an ONNX Runtime session for an exported model."""
    runtime = import_extra("onnxruntime", "onnx", "Running an export")
    if name := beam_search_head(saved):
        raise PacelineError(
            f"{saved.location}: an export decodes greedily, and cannot do the beam search that "
            f"{to_dotted_key(('heads', name, 'beams'))} asks for. Leave that out, or use the run that it was "
            "made from."
        )
    machine, options = saved.config().machine, runtime.SessionOptions()
    # Left to itself, ONNX Runtime counts the host's cores and not this process's.
    omp_threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = machine.threads or (
        int(omp_threads) if omp_threads.isdecimal() else usable_cores()
    )
    options.log_severity_level = 4  # Errors that matter are also raised.
    # Spinning would take the cores from the encoding of the next rows, and from a server's requests.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = _providers(machine.device, runtime.get_available_providers())
    try:
        return runtime.InferenceSession(saved.files[GRAPH], options, providers)
    except Exception as error:  # its exceptions have no common base
        raise PacelineError(
            f"{saved.location}: ONNX Runtime {runtime.__version__} cannot open {GRAPH}: {error} "
            "Upgrade onnxruntime, or export the run again."
        ) from None


def beam_search_head(saved: SavedModel) -> str | None:
    """Return the name of the first head that decodes with beam search, if any."""
    heads = saved.settings.get("heads") or {}
    return next((name for name, head in heads.items() if head.get("beams", 1) != 1), None)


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
