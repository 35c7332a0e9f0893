import itertools

import numpy as np
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from paceline.config.data import Data
from paceline.config.encoders import Ngrams
from paceline.rows.columns.inputs.ngrams import Bag
from paceline.rows.columns.row_chunk import Cells, ReadContext
from paceline.rows.data import splits


def cells(values):
    return Cells("column", pa.array(values), ReadContext(Data(train="")))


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


def test_a_split_is_stratified_and_keeps_duplicates_together():
    strata = np.array([0] * 300 + [1] * 100 + [2])
    hashes = (np.arange(401) // 2).astype(np.uint64)
    held = splits.stratified_fold_ids(hashes, strata, 0.1, 1, seed=0) == 1
    assert (held[0:400:2] == held[1:400:2]).all()
    assert np.bincount(strata[held], minlength=3).tolist() == [30, 10, 0]
    assert (held != splits.stratified_fold_ids(hashes, strata, 0.1, 1, seed=1)).any()


def test_folds_are_stratified_and_keep_duplicates_together():
    strata = np.array([0] * 300 + [1] * 100)
    parts = splits.stratified_fold_ids((np.arange(400) // 2).astype(np.uint64), strata, 0.0, 5, seed=0)
    assert (parts[0::2] == parts[1::2]).all()
    assert [np.bincount(strata[parts == fold]).tolist() for fold in range(5)] == [[60, 20]] * 5
    by_hash = splits.hashed_fold_ids(np.arange(50_000, dtype=np.uint64), 0.2, 4, seed=0)
    assert np.bincount(by_hash) == pytest.approx([10_000] * 5, rel=0.05)
