import contextlib

import numpy as np
import pytest

from paceline import ArrayStore, PacelineError
from paceline.arrays import open_growing_array


@pytest.fixture(params=["memory", "disk"])
def store(request, tmp_path):
    return ArrayStore(tmp_path if request.param == "disk" else None)


@pytest.mark.parametrize(
    "array",
    [np.arange(6, dtype=">i2").reshape(2, 3).T, np.float32(1.5), np.empty((0, 3)), np.array(["é", "word"])],
    ids=["transposed", "scalar", "empty", "text"],
)
def test_an_array_comes_back_with_its_shape_and_type(array, store):
    store.save("a/b", [0])
    store.save("a/b", array)
    assert store.list() == ["a/b"]
    np.testing.assert_array_equal(store.load("a/b"), array, strict=True)


def test_changing_an_array_does_not_change_the_store(store):
    array = np.zeros(3)
    store.save("zeros", array)
    array[0] = 1
    with contextlib.suppress(ValueError):  # from disk, it is read-only
        store.load("zeros")[1] = 1
    assert store.load("zeros").tolist() == [0, 0, 0]


def test_a_misspelt_name_gets_a_suggestion(store):
    store.save("codes", [1])
    with pytest.raises(PacelineError, match='Did you mean "codes"'):
        store.load("code")


@pytest.mark.parametrize("name", ["", "../up", "/root", "a//b", ".hidden", "a*", 7])
def test_a_name_that_could_leave_the_store_is_refused(name, store):
    with pytest.raises(PacelineError, match="cannot name an array"):
        store.save(name, [1])


def test_objects_are_neither_saved_nor_loaded(tmp_path):
    store = ArrayStore(tmp_path)
    with pytest.raises(PacelineError, match="pickle"):
        store.save("objects", [{}])
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(PacelineError, match="damaged"):
        store.load("objects")


def test_a_truncated_array_is_named(tmp_path):
    ArrayStore(tmp_path).save("codes", np.arange(100))
    (tmp_path / "codes.npy").write_bytes((tmp_path / "codes.npy").read_bytes()[:-8])
    with pytest.raises(PacelineError, match=r"codes\.npy: this array is damaged"):
        ArrayStore(tmp_path).load("codes")


def test_a_growing_array_appears_only_when_it_is_whole(tmp_path):
    store, rows = ArrayStore(tmp_path), np.arange(3000).reshape(1000, 3)
    with open_growing_array(str(tmp_path), "rows") as array:
        for part in np.split(rows, [1, 1, 400]):
            array.append(part)
        assert store.list() == []
    np.testing.assert_array_equal(store.load("rows"), rows, strict=True)
