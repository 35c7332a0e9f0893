"""Copies of a row share a cluster, and rows that only look alike do not."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from paceline.config.data import Data
from paceline.config.inputs import CategoryInput, DateInput, ImageInput, NumberInput, TextInput
from paceline.data.read import open_table
from paceline.rows.columns.fingerprints import fingerprint
from paceline.rows.columns.row_chunk import ReadContext, iter_chunks
from paceline.rows.data import duplicates
from paceline.rows.data.duplicates import cluster, concatenate

TEXT = {"text": TextInput()}


def pieces_of(path, columns, size=500):
    frame, data = pd.DataFrame(columns), Data(train=str(path))
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    table = open_table(str(path), options=data.read)
    return list(iter_chunks(table, {name: name for name in table.columns}, ReadContext(data, table), size))


@pytest.fixture
def clusters(tmp_path):
    def keys_of(columns, inputs):
        chunks = pieces_of(tmp_path / "rows.parquet", columns)
        return cluster(concatenate([fingerprint(chunk, inputs) for chunk in chunks]))

    return keys_of


def sentences(count, length, seed=0):
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("abcdefghijklmnop"), 6)) for _ in range(3000)]
    shares = 1 / np.arange(5, 3005)
    return [" ".join(random.choice(words, length, p=shares / shares.sum())) for _ in range(count)]


def assert_paired(keys, recall=0.97):
    originals, copies = keys.reshape(2, -1)
    assert (originals == copies).mean() >= recall
    assert len(set(originals)) >= 0.98 * len(originals)


@pytest.mark.parametrize(
    ("length", "edit"),
    [
        (4, lambda text, row: f"RE: {text.title()}!"),
        (7, lambda text, row: f"{['Hi team,', 'Dear support, I hope you are well.'][row % 2]} {text} Thanks"),
        (7, lambda text, row: f"[#{90_000 + row}] {text}"),
        (25, lambda text, row: " ".join(["xyz" * (1 + row % 9), "please", *text.split()[3:]])),
        (300, lambda text, row: text[:-150]),
    ],
)
def test_edited_texts_stay_with_their_originals(clusters, length, edit):
    texts = sentences(300, length)
    assert_paired(clusters({"text": texts + [edit(text, row) for row, text in enumerate(texts)]}, TEXT))


def test_texts_without_spaces_stay_with_their_originals(clusters):
    texts = [
        "".join(map(chr, codes)) for codes in np.random.default_rng(0).integers(0x4E00, 0x5200, (200, 12))
    ]
    assert_paired(clusters({"text": texts + [f"你好，{text}。" for text in texts]}, TEXT))


def test_the_order_of_the_rows_changes_no_key(clusters):
    texts = [*sentences(400, 3), "", None, "?!"]
    assert (clusters({"text": texts}, TEXT) == clusters({"text": texts[::-1]}, TEXT)[::-1]).all()


def test_templates_and_chains_do_not_become_one_cluster(clusters):
    random, words = np.random.default_rng(0), " ".join(sentences(100, 6)).split()
    for texts in (
        [f"your order {row} has been {['shipped', 'delayed'][row % 2]} today" for row in range(600)],
        [" ".join(random.choice(list("abcdefghijkl"), 8)) for _ in range(600)],
        [" ".join(words[start : start + 12]) for start in range(580)],
    ):
        assert np.unique(clusters({"text": texts}, TEXT), return_counts=True)[1].max() <= 30


def test_a_ticket_identifies_its_row_and_a_stock_phrase_does_not(clusters):
    inputs, amounts = TEXT | {"amount": NumberInput()}, np.random.default_rng(0).normal(size=600)
    texts = sentences(300, 10)
    assert_paired(clusters({"text": texts + [f"Fwd: {text}" for text in texts], "amount": amounts}, inputs))
    assert len(set(clusters({"text": texts[:10] * 60, "amount": amounts}, inputs))) == 600


def test_resized_and_compressed_photos_stay_with_their_originals(clusters):
    def saved(image, *kind, **options):
        image.save(file := io.BytesIO(), *kind, **options)
        return file.getvalue()

    pixels = np.random.default_rng(0).integers(0, 255, (60, 5, 5, 3), np.uint8)
    images = [Image.fromarray(image).resize((80, 60)) for image in pixels]
    files = [saved(image, "PNG") for image in images]
    files += [saved(image.resize((52, 39)), "JPEG", quality=60) for image in images]
    assert_paired(clusters({"photo": files}, {"photo": ImageInput()}))


def test_a_row_has_one_hash_however_its_file_spells_it(tmp_path):
    inputs = {"price": NumberInput(), "day": DateInput(), "shop": CategoryInput()}
    spelt = {"price": ["1.10", "", "3"], "day": ["31/01/2024", "02/03/2024", ""], "shop": ["Oslo ", "7", ""]}
    days = pd.to_datetime(["2024-01-31", "2024-03-02", None])
    typed = {"price": np.array([1.1, np.nan, 3], np.float32), "day": days, "shop": ["oslo", "7", None]}
    first, second = (
        fingerprint(pieces_of(tmp_path / name, columns)[0], inputs)["exact"]
        for name, columns in (("a.csv", spelt), ("b.parquet", typed))
    )
    assert first.tolist() == second.tolist() and len(set(first)) == 3


def test_few_possible_inputs_repeat_by_nature_and_copied_measurements_do_not(tmp_path):
    random, inputs = np.random.default_rng(0), dict.fromkeys("abcd", NumberInput())
    for values, expected in ((random.integers(0, 3, (480, 4)), 1), (random.random((40, 4)).repeat(12, 0), 0)):
        [piece] = pieces_of(tmp_path / f"{expected}.csv", dict(zip("abcd", values.T, strict=True)))
        chance_copies = fingerprint(piece, inputs)["frequency"] * len(values)
        assert (chance_copies >= 0.05).mean() == expected


def test_above_the_limit_only_equal_sets_of_words_are_copies(monkeypatch):
    words = np.sort(np.random.default_rng(0).integers(1, 1 << 30, (60, 32), np.uint32) * 2, axis=1)
    words[1], words[2, :31] = words[0], words[0, :31]
    keys = {"words": words, "table": np.zeros(60, np.uint64)}
    assert len(set(duplicates.cluster(keys)[:3])) == 1
    monkeypatch.setattr(duplicates, "MAX_LINKED_ROWS", 59)
    first, equal, near = duplicates.cluster(keys)[:3]
    assert first == equal != near
