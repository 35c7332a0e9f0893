import io
import itertools

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer

from paceline.config.data import Data
from paceline.config.encoders import Ngrams
from paceline.data.cells import pictures
from paceline.data.cells.words import split_sentences, split_words
from paceline.rows import splits
from paceline.rows.column import Cells, Reading
from paceline.rows.inputs.ngrams import Bag


def cells(values):
    return Cells("column", pa.array(values), Reading(Data(train="")))


def test_ngram_weights_equal_scikit_learns_tf_idf():
    texts = ["the cat sat on the mat", "a cat", "", "mats and cats sat and sat", "naïve 猫"]

    def words(text):
        padded = ["", *text.split(), ""]
        return [*text.split(), *itertools.pairwise(padded)]

    def characters(text):
        return [f" {w} "[i : i + n] for w in text.split() for n in (2, 3, 4) for i in range(len(w) + 3 - n)]

    def as_texts(analyzer):
        return lambda text: list(map(str, analyzer(text)))

    oracles = [
        TfidfVectorizer(analyzer=as_texts(a), sublinear_tf=True).fit(texts) for a in (words, characters)
    ]
    later = [*texts, "the unseen cat"]
    expected = np.hstack([oracle.transform(later).toarray() for oracle in oracles])
    bag = Bag.fit(cells(texts), Ngrams(characters=4), lowercase=True)
    encoded, found = bag.encode(cells(later)), np.zeros((len(later), len(bag.hashes)))
    found[np.repeat(range(len(later)), encoded["ngrams"].lengths()), encoded["ngrams"].values] = encoded[
        "weights"
    ].values
    assert found.shape == expected.shape
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=2e-3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't stop!", ["don", "'", "t", "stop", "!"]),
        ("好吃abc。", ["好", "吃", "abc", "。"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया", "।"]),
        ("Cafe\u0301\u00a0don’t", ["café", "don", "'", "t"]),
    ],
)
def test_words_are_split_in_any_script(text, words):
    assert split_words(text, lowercase=True) == words


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Who paid 3.5 to J. Smith.", '"Why?"', "No idea"],
        ["很好。", "真的吗？", "是的"],
        ["यह एक है।", "वह दो है।"],
    ],
)
def test_sentences_are_split_beyond_english(sentences):
    assert split_sentences(("" if sentences[0].endswith("。") else " ").join(sentences)) == sentences


def test_a_split_is_stratified_and_keeps_duplicates_together():
    strata = np.array([0] * 300 + [1] * 100 + [2])
    hashes = (np.arange(401) // 2).astype(np.uint64)
    held = splits.hold_out(hashes, strata, 0.1, seed=0)
    assert (held[0:400:2] == held[1:400:2]).all()
    assert np.bincount(strata[held], minlength=3).tolist() == [30, 10, 0]
    assert (held != splits.hold_out(hashes, strata, 0.1, seed=1)).any()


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
    np.testing.assert_array_equal(pictures.open_picture(content), UPRIGHT)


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
    assert pictures.fitted(pictures.open_picture(content), (1, 2), 3, "stretch")[0].tolist() == pixels


def test_an_oversized_picture_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 99)
    with pytest.raises(pictures.BadPicture, match="more than 99 pixels"):
        pictures.open_picture(saved(Image.new("L", (10, 10))))
