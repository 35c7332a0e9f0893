import numpy as np
import torch

from paceline.nn.pixels import random_color_jitter, random_erase, random_shift_and_flip


def test_a_shift_and_flip_equal_padding_cropping_and_mirroring():
    random = np.random.default_rng(0)
    pixels, draws = random.integers(0, 256, (20, 10, 20, 3), np.uint8), random.random((20, 12), np.float32)
    moved = random_shift_and_flip(torch.from_numpy(pixels), torch.from_numpy(draws), 0.1, flip=True).numpy()
    for image, draw, result in zip(pixels, draws, moved, strict=True):
        padded = np.pad(image[:, ::-1] if draw[2] < 0.5 else image, ((1, 1), (2, 2), (0, 0)), "edge")
        top, left = int(draw[0] * 3), int(draw[1] * 5)
        np.testing.assert_array_equal(result, padded[top : top + 10, left : left + 20])


def test_erasing_blanks_one_rectangle_in_its_share_of_images():
    draws = torch.rand(400, 12, generator=torch.Generator().manual_seed(0))
    blank = random_erase(torch.ones(400, 16, 16, 1), draws, 0.25)[..., 0] == 0
    assert 80 < blank.any((1, 2)).sum() < 120
    assert (blank == (blank.any(2, keepdim=True) & blank.any(1, keepdim=True))).all()


def test_jitter_scales_the_brightness_and_is_nothing_at_its_centre():
    x, draws = torch.rand(2, 4, 4, 3) * 100, torch.full((2, 12), 0.5)
    draws[1, 3] = 1
    torch.testing.assert_close(
        random_color_jitter(x, draws, 0.2), x * torch.tensor([1, 1.2])[:, None, None, None]
    )
