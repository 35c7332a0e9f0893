"""A frozen network's linear layers in whole numbers, which a recent x86 processor multiplies far faster."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

NARROWEST = 256
"""In a narrower layer, rounding the input costs more than the product saves."""


def has_eight_bits(device: torch.device) -> bool:
    """Without VNNI they are no faster than floats."""
    abilities = torch.cpu.get_capabilities()
    has_vnni = any(abilities.get(name) for name in ("avx512_vnni", "avx_vnni"))
    return device.type == "cpu" and has_vnni and torch.backends.mkldnn.is_available()


@contextlib.contextmanager
def in_eight_bits(network: nn.Module) -> Iterator[None]:
    """Within the block, a row's output depends a little on the others in its batch."""
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if type(layer) is nn.Linear and min(layer.weight.shape) >= NARROWEST
    }
    rounder = _Rounder()
    try:
        for name, layer in layers.items():
            network.set_submodule(name, _RoundedLinear(layer, rounder))
        yield
    finally:
        for name, layer in layers.items():
            network.set_submodule(name, layer)


class _Rounder:
    """It keeps its last answer, since attention's three layers read one input."""

    _last: tuple[Tensor, tuple[Tensor, float, int]] | None = None

    def __call__(self, x: Tensor) -> tuple[Tensor, float, int]:
        """The bytes, the size of one step, and the byte that stands for zero."""
        if self._last is None or self._last[0] is not x:
            low, high = map(float, x.aminmax())
            step = (max(high, 1e-12) - min(low, 0)) / 254
            zero = round(-min(low, 0) / step)
            rounded = torch.add(x.new_full(x.shape[-1:], zero + 0.5), x, alpha=1 / step).to(torch.uint8)
            self._last = x, (rounded.contiguous(), step, zero)
        return self._last[1]


class _RoundedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, rounder: _Rounder) -> None:
        super().__init__()
        self._rounder = rounder
        self.weight, self.bias = layer.weight, layer.bias  # some models look at their layers' types
        self._scales = layer.weight.detach().abs().amax(1).clamp(min=1e-12) / 127
        rounded = (layer.weight.detach() / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self._zeros = torch.zeros(len(rounded), dtype=torch.int32)

    def forward(self, x: Tensor) -> Tensor:
        weights = self._packed, self._scales, self._zeros, self.bias
        return torch.ops.onednn.qlinear_pointwise(
            *self._rounder(x), *weights, 1.0, 0, torch.float32, "none", [], ""
        )
