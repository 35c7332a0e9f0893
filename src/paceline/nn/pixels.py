"""From stored pixels to an image network's input: scaling, and augmentation of whole batches.

Images are [rows, height, width, channels]. `draws` are uniform numbers, a row of them for each image.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Augmentation:
    crop: float = 0.0
    flip: bool = False
    jitter: float = 0.0
    erase: float = 0.0
    mixup: float = 0.0

    def blend(self, draws: Tensor) -> Tensor:
        """The share of the row before it that each row is mixed with."""
        return self.mixup * draws[:, 11].square()


class ImageEncoder(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(
        self, network: nn.Module, width: int, means: list[float], spreads: list[float], augment: Augmentation
    ) -> None:
        super().__init__()
        self.network, self.width, self.augment = network, width, augment
        self.register_buffer("scale", 1 / (255 * torch.tensor(spreads)), persistent=False)
        self.register_buffer("shift", -torch.tensor(means) / torch.tensor(spreads), persistent=False)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        pixels, draws, augment = inputs["pixels"], inputs.get("draws"), self.augment
        if draws is not None and (augment.crop or augment.flip):
            pixels = shifted_and_flipped(pixels, draws, augment.crop, augment.flip)
        x = pixels.float()
        if draws is not None and augment.jitter:
            x = jittered(x, draws, augment.jitter)
        x = x * self.scale + self.shift
        if draws is not None and augment.erase:
            x = erased(x, draws, augment.erase)
        if draws is not None and augment.mixup:
            x = x.lerp(x.roll(1, 0), augment.blend(draws)[:, None, None, None])
        return {"vector": self.network(x.permute(0, 3, 1, 2))}


def shifted_and_flipped(pixels: Tensor, draws: Tensor, crop: float, flip: bool) -> Tensor:
    """One gather does both. The edge's pixels fill what a shift uncovers."""
    rows, height, width, channels = pixels.shape

    def places(size: int, draw: Tensor) -> Tensor:
        most = round(crop * size)
        shifts = (draw * (2 * most + 1)).long() - most
        return (torch.arange(size, device=pixels.device) + shifts[:, None]).clamp(0, size - 1)

    down, across = places(height, draws[:, 0]), places(width, draws[:, 1])
    if flip:
        across = torch.where(draws[:, 2:3] < 0.5, width - 1 - across, across)
    flat = (down[:, :, None] * width + across[:, None]).view(rows, -1, 1).expand(-1, -1, channels)
    return pixels.reshape(rows, -1, channels).gather(1, flat).view(pixels.shape)


def jittered(x: Tensor, draws: Tensor, strength: float) -> Tensor:
    brightness, contrast, saturation = (1 + strength * (2 * draws[:, 3:6] - 1)).T[:, :, None, None, None]
    x = x.mean(3, keepdim=True).lerp(x, saturation)
    return (x.mean((1, 2, 3), keepdim=True).lerp(x, contrast) * brightness).clamp(0, 255)


def erased(x: Tensor, draws: Tensor, share: float) -> Tensor:
    def within(size: int, extent: Tensor, start: Tensor) -> Tensor:
        length = (0.15 + 0.35 * extent[:, None]) * size
        offsets = torch.arange(size, device=x.device) - start[:, None] * (size - length)
        return (offsets >= 0) & (offsets < length)

    down, across = within(x.shape[1], draws[:, 6], draws[:, 7]), within(x.shape[2], draws[:, 8], draws[:, 9])
    return x.masked_fill(((down & (draws[:, 10:11] < share))[:, :, None] & across[:, None])[..., None], 0)
