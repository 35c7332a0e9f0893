import io

import numpy as np
import pytest
from PIL import Image

from paceline.data.cells import images


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


UPRIGHT = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 14
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.transpose(1, 0, 2),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(UPRIGHT, -1),
}


@pytest.mark.parametrize("orientation", STORED)
def test_every_exif_orientation_comes_out_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.fromarray(np.ascontiguousarray(STORED[orientation])), exif=exif)
    np.testing.assert_array_equal(images.decode_image(content), UPRIGHT)


def palette_picture():
    image = Image.fromarray(np.array([[0, 1]], np.uint8), "P")
    image.putpalette([10, 20, 30, 0, 0, 0])
    return saved(image, transparency=1)


@pytest.mark.parametrize(
    ("content", "pixels"),
    [
        (saved(Image.fromarray(np.array([[257 * 100, 65535]], np.uint16))), [[100] * 3, [255] * 3]),
        (
            saved(Image.frombytes("CMYK", (2, 1), bytes([255, 0, 0, 0, 0, 0, 0, 255])), "TIFF"),
            [[0, 255, 255], [0] * 3],
        ),
        (palette_picture(), [[10, 20, 30], [255] * 3]),
        (
            saved(Image.frombytes("RGBA", (2, 1), bytes([0, 0, 0, 0, 255, 0, 0, 51]))),
            [[255] * 3, [255, 204, 204]],
        ),
    ],
    ids=["16-bit", "CMYK", "palette", "alpha"],
)
def test_every_pixel_format_gives_the_reference_pixels(content, pixels):
    assert images.resize_image(images.decode_image(content), (1, 2), 3, "stretch")[0].tolist() == pixels


def test_an_oversized_picture_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 99)
    with pytest.raises(images.InvalidImageError, match="more than 99 pixels"):
        images.decode_image(saved(Image.new("L", (10, 10))))
