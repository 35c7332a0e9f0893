"""Storage for frozen pretrained weights. A run stores them once, and its checkpoints only list them.

They are kept beside the checkpoints until the finished model holds them.
"""

import contextlib
import json

from torch import Tensor, nn

from paceline import storage
from paceline.engine import weights
from paceline.engine.checkpoints import Checkpoint, Checkpoints, Files
from paceline.errors import PacelineError
from paceline.run.folder import MODEL
from paceline.run.saved import WEIGHTS

LISTING = "frozen.json"
FILE = "frozen.safetensors"


class FrozenWeights:
    """A network's frozen tensors, and the file that holds them during training."""

    def __init__(self, network: nn.Module, checkpoints: Checkpoints) -> None:
        self._tensors = {name: tensor.cpu() for name, tensor in weights.frozen_tensors(network).items()}
        self._location = storage.join(checkpoints.folder, FILE)

    def keep(self) -> Files:
        """Write the frozen tensors, and return the listing that each checkpoint must include."""
        if not self._tensors:
            return {}
        storage.write(self._location, weights.to_bytes(self._tensors))
        listing = {"names": list(self._tensors), "sha256": weights.digest_of(self._tensors)}
        return {LISTING: json.dumps(listing).encode()}

    def added_to(self, content: bytes) -> bytes:
        """Return the serialized weights in `content` with the frozen tensors added."""
        if not self._tensors:
            return content
        return weights.to_bytes(self._tensors | weights.from_bytes(content, "the best model"))

    def release(self) -> None:
        """Delete the file of frozen tensors, once the finished model holds them."""
        if self._tensors:
            storage.remove_file(self._location)


def load_frozen(checkpoint: Checkpoint) -> dict[str, Tensor] | None:
    """Load the frozen tensors that a checkpoint lists, or return None if the run has lost them."""
    if LISTING not in checkpoint.files:
        return {}
    folder = storage.parent(checkpoint.location)
    for location in (storage.join(folder, FILE), storage.join(storage.parent(folder), MODEL, WEIGHTS)):
        with contextlib.suppress(storage.NotFound, weights.DamagedWeights):
            if found := _select_listed(checkpoint, weights.from_bytes(storage.read(location), location)):
                return found
    return None


def recover_frozen(checkpoint: Checkpoint, network: nn.Module) -> dict[str, Tensor]:
    """Take the checkpoint's frozen tensors from a network that was rebuilt from its pretrained source."""
    if found := _select_listed(checkpoint, weights.named_tensors(network)):
        return found
    raise PacelineError(
        f"{storage.redact(checkpoint.location)}: the run's {FILE} is missing or damaged, and the pretrained "
        "model no longer has the weights that it began with. Put that model back as it was."
    )


def _select_listed(checkpoint: Checkpoint, tensors: dict[str, Tensor]) -> dict[str, Tensor] | None:
    """Return the tensors that the checkpoint lists as frozen, or None if their hash differs."""
    listing = json.loads(checkpoint.files[LISTING])
    found = {name: tensors[name] for name in listing["names"] if name in tensors}
    return found if weights.digest_of(found) == listing["sha256"] else None
