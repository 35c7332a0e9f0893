"""A model's tensors: saving and loading them as safetensors bytes, hashing them, and averaging them."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from paceline.errors import PacelineError, quote_all


class DamagedWeights(PacelineError):
    """The error for weights that cannot be parsed."""


def named_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and persistent buffers. A tied tensor appears once, under its first name."""
    by_identity: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor):
            raise PacelineError(f'The model\'s state "{name}" is not a tensor. Keep it in a buffer instead.')
        by_identity.setdefault(id(tensor), (name, tensor.detach()))
    return dict(by_identity.values())


def frozen_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the frozen parameters of the model's pretrained modules."""
    pretrained = [module for module in model.modules() if getattr(module, "is_pretrained", False)]
    frozen = {id(p) for module in pretrained for p in module.parameters() if not p.requires_grad}
    return {name: p.detach() for name, p in model.named_parameters() if id(p) in frozen}


def changing_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the tensors that a checkpoint holds: all except the frozen pretrained parameters."""
    frozen = frozen_tensors(model)
    return {name: tensor for name, tensor in named_tensors(model).items() if name not in frozen}


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    """Serialize tensors in the safetensors format."""
    seen: set[int] = set()
    separate = {}
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        memory = tensor.untyped_storage()
        # safetensors refuses views of shared memory, which cuDNN makes of an LSTM's weights.
        shared = memory.data_ptr() in seen or memory.nbytes() != tensor.nbytes
        separate[name] = tensor.clone() if shared else tensor
        seen.add(memory.data_ptr())
    return safetensors.torch.save(separate)


def from_bytes(content: bytes, place: str) -> dict[str, Tensor]:
    """Parse safetensors bytes. `place` names their source in an error message."""
    try:
        return safetensors.torch.load(content)
    except SafetensorError as error:
        raise DamagedWeights(f"{place}: the weights are damaged ({error}). Copy the file again.") from None


def load_into(model: nn.Module, tensors: Mapping[str, Tensor], place: str) -> None:
    """Copy `tensors` into the model, after checking that all names and shapes match."""
    targets = named_tensors(model)
    if targets.keys() != tensors.keys():
        raise PacelineError(
            f"{place}: these weights are for another model: only one of the two has "
            f"{quote_all(sorted(targets.keys() ^ tensors.keys()))}. Use the model that they were saved from."
        )
    for name, tensor in targets.items():
        if tensor.shape != tensors[name].shape:
            raise PacelineError(
                f'{place}: tensor "{name}" has shape {list(tensors[name].shape)} there and '
                f"{list(tensor.shape)} in the model. Use the model that it was saved from."
            )
    for name, tensor in targets.items():
        tensor.copy_(tensors[name])


def load_changing(model: nn.Module, content: bytes, place: str) -> None:
    """Load a checkpoint's serialized weights, leaving the frozen pretrained parameters as they are."""
    load_into(model, frozen_tensors(model) | from_bytes(content, place), place)


def digest(model: nn.Module) -> str:
    """Return the SHA-256 of a model's tensors."""
    return digest_of(named_tensors(model))


def digest_of(tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the tensors' names, dtypes, shapes and values."""
    hasher = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name}:{tensor.dtype}:{list(tensor.shape)}".encode())
        hasher.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


class Average:
    """The running mean of a model's weights, as in stochastic weight averaging."""

    def __init__(self, model: nn.Module) -> None:
        self._live = {name: t for name, t in changing_tensors(model).items() if t.is_floating_point()}
        self.tensors: dict[str, Tensor] = {}
        """The averaged weights, which are empty until averaging starts."""

    def load(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = {n: torch.empty_like(t).copy_(tensors[n]) for n, t in self._live.items() if tensors}

    def add(self, count: float) -> None:
        """Add the model's current weights to the mean, as its `count`-th sample."""
        if count == 1:
            self.load(self._live)
        else:
            torch._foreach_lerp_(list(self.tensors.values()), list(self._live.values()), 1 / count)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the averaged weights into the model for the duration of the block."""
        originals = {name: self._live[name].clone() for name in self.tensors}
        for name, mean in self.tensors.items():
            self._live[name].copy_(mean)
        try:
            yield
        finally:
            for name, original in originals.items():
                self._live[name].copy_(original)
