"""Each default that changes with the size of the data, on both sides of its threshold."""

import numpy as np
import pandas as pd
import pytest

from paceline.config import loading
from paceline.config.user_config import lookup
from paceline.language import plan as language_plan
from paceline.language.family import FAMILY as LANGUAGE
from paceline.rows.family import FAMILY as ROWS
from tests import samples

LINEAR = ["network", "linear", "ridge"]


def table(rows, classes=2):
    return pd.DataFrame({"x": np.random.default_rng(0).normal(size=rows), "y": np.arange(rows) % classes})


def texts(rows):
    words = np.random.default_rng(0).choice(samples.FILLER, (rows, 12))
    return table(rows).assign(x=[" ".join(text) for text in words])


def with_classes(classes):
    return table(1000, classes)


def planned(family, config, key):
    config = family.plan(family.open(loading.load(config)), "fast").config
    return lookup(config.model_dump(mode="json"), tuple(key.split(".")))


@pytest.mark.parametrize(
    ("make", "size", "key", "at_that_size", "one_larger"),
    [
        (table, 19, "blend.members", ["network"], [*LINEAR, "trees", "extra_trees"]),
        (table, 3_000, "blend.members", [*LINEAR, "trees", "extra_trees"], [*LINEAR, "trees"]),
        (table, 5_000, "blend.members", [*LINEAR, "trees"], ["network", "linear", "trees"]),
        (table, 2_000, "trunk.number_bins", 40, 45),
        (table, 5_000, "data.folds", 3, None),
        (table, 9_999, "trunk.hidden", [48, 48], [64, 64]),
        (texts, 1_000, "data.folds", 3, None),
        (texts, 20_000, "inputs.x.encoder.min_rows", 1, 2),
        (with_classes, 8, "blend.members", [*LINEAR, "trees", "extra_trees"], LINEAR),
        (with_classes, 100, "blend.members", LINEAR, ["network"]),
    ],
)
def test_a_default_for_rows_changes_at_its_threshold(make, size, key, at_that_size, one_larger, tmp_path):
    for count, expected in ((size, at_that_size), (size + 1, one_larger)):
        make(count).to_csv(path := tmp_path / f"{count}.csv", index=False)
        inputs = {"x": {"type": "text" if make is texts else "number"}}
        config = {"data": {"train": str(path)}, "inputs": inputs, "heads": {"y": {"type": "category"}}}
        assert planned(ROWS, config, key) == expected


@pytest.mark.parametrize(("rows", "folds"), [(1_000, 3), (1_001, None)])
def test_up_to_a_thousand_images_are_cross_validated(rows, folds, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(rows, 8, 8, 3), dtype=np.uint8)
    np.savez(path := tmp_path / "images.npz", x=pixels, y=np.arange(rows) % 2)
    assert planned(ROWS, {"data": {"train": str(path)}, "heads": ["y"]}, "data.folds") == folds


@pytest.mark.parametrize(("excess", "tokenizer"), [(0, "char"), (1, "bpe")])
def test_a_small_corpus_of_open_vocabulary_is_read_by_characters(excess, tokenizer, tmp_path, monkeypatch):
    lines = [row["body"] for row in samples.unrelated(samples.tickets(40))]
    size = (path := tmp_path / "corpus.txt").write_bytes(("\n".join(lines) + "\n").encode())
    monkeypatch.setattr(language_plan, "MAX_CHAR_BYTES", size - excess)
    config = {"data": {"train": str(path)}, "language": {}}
    assert planned(LANGUAGE, config, "language.tokenizer") == tokenizer


@pytest.mark.parametrize(
    ("threshold", "key", "within", "beyond"),
    [
        ("SMALL_VOCABULARY", "language.sampled_words", None, 512),
        ("SMALL_VOCABULARY", "language.ngrams", 6, 5),
        ("MAX_COUNTED_TOKENS", "language.ngrams", 6, None),
    ],
)
def test_a_default_for_language_changes_at_its_threshold(
    threshold, key, within, beyond, tmp_path, monkeypatch
):
    config = {"data": {"train": samples.write_corpus(tmp_path / "corpus.txt")}, "language": {}}
    for limit, expected in ((10_000, within), (5, beyond)):
        monkeypatch.setattr(language_plan, threshold, limit)
        assert planned(LANGUAGE, config, key) == expected
