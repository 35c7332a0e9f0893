"""Image networks. Their tensors are [rows, channels, height, width], with the channels last in memory."""

import functools
from typing import Any

import torch
from torch import Tensor, nn


def _make_conv(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Conv2d:
    """Return a convolution with "same" padding and no bias."""
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


def avoid_narrow_strides(network: nn.Module) -> None:
    """Make each narrow, strided 1 x 1 convolution skip pixels before it runs, which is the same maths.

    With the channels last and fewer of them than a vector register holds, oneDNN's backward pass of such a
    layer writes outside its buffer (torch 2.13).
    """
    for layer in network.modules():
        pointwise = isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.padding == (0, 0)
        if pointwise and layer.in_channels < 16 and layer.stride != (1, 1):  # type: ignore[operator]
            layer.register_forward_pre_hook(functools.partial(_skip_pixels, layer.stride))
            layer.stride = (1, 1)  # type: ignore[assignment]


def _skip_pixels(stride: Any, layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Subsample a layer's input by `stride`, as a forward pre-hook."""
    return inputs[0][..., :: stride[0], :: stride[1]]


def _choose_stem_stride(height: int, width: int) -> int:
    """Return the first convolution's stride, which halves images of 56 pixels or more."""
    return 2 if min(height, width) >= 56 else 1


class CnnBackbone(nn.Sequential):
    """A plain convolutional network that halves the image at each stage, with an optional dense layer."""

    def __init__(
        self,
        shape: tuple[int, int, int],
        channels: list[int],
        depth: int,
        pool_first: bool,
        dense: int,
        scale: float = 1.0,
    ) -> None:
        height, width, inputs = shape
        layers: list[nn.Module] = []
        for stage, outputs in enumerate(channels):
            stride = 1 if stage else _choose_stem_stride(height, width)
            height, width = -(-height // stride), -(-width // stride)
            window = (min(2, height), min(2, width))
            height, width = -(-height // 2), -(-width // 2)
            # ReLU and a maximum commute, so pooling first leaves ReLU a quarter of the work.
            pool_and_norm = [nn.MaxPool2d(window, ceil_mode=True), nn.BatchNorm2d(outputs)]
            middle = pool_and_norm if pool_first else pool_and_norm[::-1]
            layers += [_make_conv(inputs, outputs, stride), *middle, nn.ReLU(True)]
            for _ in range(depth - 1 if stage else 0):
                layers += [_make_conv(outputs, outputs), nn.BatchNorm2d(outputs), nn.ReLU(True)]
            inputs = outputs
        self.width = dense or height * width * inputs
        head = [nn.Linear(height * width * inputs, dense), nn.ReLU(True)] if dense else []
        super().__init__(*layers, _Flatten(scale), *head)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class _Flatten(nn.Module):
    """Flattens channels-last feature maps and multiplies them by a constant."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1).flatten(1)  # in the order of memory, so nothing is copied
        return x if self.scale == 1 else x * self.scale


class _ResidualBlock(nn.Module):
    """A basic ResNet block of two convolutions and a shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *(_make_conv(inputs, outputs, stride), nn.BatchNorm2d(outputs), nn.ReLU(True)),
            *(_make_conv(outputs, outputs), nn.BatchNorm2d(outputs)),
        )
        changes_shape = stride > 1 or inputs != outputs
        self.shortcut = nn.Sequential(
            *([_make_conv(inputs, outputs, stride, 1), nn.BatchNorm2d(outputs)] if changes_shape else [])
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu_()


class ResNetBackbone(nn.Module):
    """A residual network with `depth` blocks in each stage, and global average pooling."""

    def __init__(self, shape: tuple[int, int, int], channels: list[int], depth: int) -> None:
        super().__init__()
        height, width, inputs = shape
        self.width = channels[-1]
        stem = _make_conv(inputs, channels[0], _choose_stem_stride(height, width))
        self.stem = nn.Sequential(stem, nn.BatchNorm2d(channels[0]), nn.ReLU(True))
        self.blocks = nn.Sequential()
        for stage_inputs, outputs in zip([channels[0], *channels], channels, strict=False):
            self.blocks.append(_ResidualBlock(stage_inputs, outputs, 2))
            self.blocks.extend(_ResidualBlock(outputs, outputs, 1) for _ in range(depth - 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.stem(x)).mean((2, 3))
