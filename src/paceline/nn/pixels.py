"""Normalization and batched augmentation, from stored pixels to an image network's input.

Images are [rows, height, width, channels]. `draws` holds a row of uniform random numbers for each image.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Augmentation:
    """The strength of each image augmentation. Zero turns one off."""

    crop: float = 0.0
    flip: bool = False
    jitter: float = 0.0
    erase: float = 0.0
    mixup: float = 0.0

    def blend(self, draws: Tensor) -> Tensor:
        """Return each row's mixup weight: the fraction of the previous row that is mixed into it."""
        return self.mixup * draws[:, 11].square()


class ImageEncoder(nn.Module):
    """Normalizes images and runs `network` on them. It augments them too if the batch has `draws`."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self, network: nn.Module, width: int, means: list[float], stds: list[float], augment: Augmentation
    ) -> None:
        super().__init__()
        self.network, self.width, self.augment = network, width, augment
        self.register_buffer("scale", 1 / (255 * torch.tensor(stds)), persistent=False)
        self.register_buffer("shift", -torch.tensor(means) / torch.tensor(stds), persistent=False)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        pixels, draws, augment = inputs["pixels"], inputs.get("draws"), self.augment
        if draws is not None and (augment.crop or augment.flip):
            pixels = random_shift_and_flip(pixels, draws, augment.crop, augment.flip)
        x = pixels.float()
        if draws is not None and augment.jitter:
            x = random_color_jitter(x, draws, augment.jitter)
        # Broadcasting over whole lines is several times faster than over three channels.
        scale, shift = (part.repeat(x.shape[2]) for part in (self.scale, self.shift))
        x = (x.flatten(2) * scale).add_(shift).view_as(x)
        if draws is not None and augment.erase:
            x = random_erase(x, draws, augment.erase)
        if draws is not None and augment.mixup:
            x = x.lerp(x.roll(1, 0), augment.blend(draws)[:, None, None, None])
        return {"vector": self.network(x.permute(0, 3, 1, 2))}


def random_shift_and_flip(pixels: Tensor, draws: Tensor, crop: float, flip: bool) -> Tensor:
    """Randomly shift and flip images in one gather. Edge pixels fill what a shift uncovers."""
    rows, height, width, channels = pixels.shape

    def shift_indices(size: int, draw: Tensor) -> Tensor:
        max_shift = round(crop * size)
        shifts = (draw * (2 * max_shift + 1)).long() - max_shift
        return (torch.arange(size, device=pixels.device) + shifts[:, None]).clamp(0, size - 1)

    ys, xs = shift_indices(height, draws[:, 0]), shift_indices(width, draws[:, 1])
    if flip:
        xs = torch.where(draws[:, 2:3] < 0.5, width - 1 - xs, xs)
    flat = (ys[:, :, None] * width + xs[:, None]).view(rows, -1, 1).expand(-1, -1, channels)
    return pixels.reshape(rows, -1, channels).gather(1, flat).view(pixels.shape)


def random_color_jitter(x: Tensor, draws: Tensor, strength: float) -> Tensor:
    """Randomly change each image's brightness, contrast and saturation."""
    brightness, contrast, saturation = (1 + strength * (2 * draws[:, 3:6] - 1)).T[:, :, None, None, None]
    x = x.mean(3, keepdim=True).lerp(x, saturation)
    return (x.mean((1, 2, 3), keepdim=True).lerp(x, contrast) * brightness).clamp(0, 255)


def random_erase(x: Tensor, draws: Tensor, probability: float) -> Tensor:
    """Set a random rectangle of each image to zero, with the given probability."""

    def make_span_mask(size: int, extent: Tensor, start: Tensor) -> Tensor:
        length = (0.15 + 0.35 * extent[:, None]) * size
        offsets = torch.arange(size, device=x.device) - start[:, None] * (size - length)
        return (offsets >= 0) & (offsets < length)

    y_mask = make_span_mask(x.shape[1], draws[:, 6], draws[:, 7])
    x_mask = make_span_mask(x.shape[2], draws[:, 8], draws[:, 9])
    return x.masked_fill(
        ((y_mask & (draws[:, 10:11] < probability))[:, :, None] & x_mask[:, None])[..., None], 0
    )
