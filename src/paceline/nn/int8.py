"""Dynamic int8 quantization of a frozen network's linear layers, which is far faster on x86 CPUs."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

MIN_QUANTIZED_WIDTH = 256
"""In a narrower layer, quantizing the input costs more than the product saves."""


@contextlib.contextmanager
def quantize_to_int8(network: nn.Module, weight_limit: int) -> Iterator[None]:
    """Quantize the wide linear layers within the block. A row's output then depends a little on its batch."""
    layers = {
        name: layer
        for name, layer in network.named_modules()
        if type(layer) is nn.Linear and min(layer.weight.shape) >= MIN_QUANTIZED_WIDTH
    }
    quantizer = _Quantizer()
    try:
        for name, layer in layers.items():
            network.set_submodule(name, _QuantizedLinear(layer, quantizer, weight_limit))
        yield
    finally:
        for name, layer in layers.items():
            network.set_submodule(name, layer)


class _Quantizer:
    """Quantizes activations. It caches the last result, since attention's three layers share one input."""

    _last: tuple[Tensor, tuple[Tensor, float, int]] | None = None

    def __call__(self, x: Tensor) -> tuple[Tensor, float, int]:
        """Return the uint8 tensor, its scale and its zero point."""
        if self._last is None or self._last[0] is not x:
            low, high = map(float, x.aminmax())
            scale = (max(high, 1e-12) - min(low, 0)) / 254
            zero_point = round(-min(low, 0) / scale)
            quantized = torch.add(x.new_full(x.shape[-1:], zero_point + 0.5), x, alpha=1 / scale).to(
                torch.uint8
            )
            self._last = x, (quantized.contiguous(), scale, zero_point)
        return self._last[1]


class _QuantizedLinear(nn.Module):
    """A linear layer with int8 weights, which have one scale for each output."""

    def __init__(self, layer: nn.Linear, quantizer: _Quantizer, weight_limit: int) -> None:
        super().__init__()
        self._quantizer = quantizer
        self.weight, self.bias = layer.weight, layer.bias  # some models look at their layers' types
        self._scales = layer.weight.detach().abs().amax(1).clamp(min=1e-12) / weight_limit
        quantized = (layer.weight.detach() / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(quantized, None)
        self._zero_points = torch.zeros(len(quantized), dtype=torch.int32)

    def forward(self, x: Tensor) -> Tensor:
        weights = self._packed, self._scales, self._zero_points, self.bias
        return torch.ops.onednn.qlinear_pointwise(
            *self._quantizer(x), *weights, 1.0, 0, torch.float32, "none", [], ""
        )
