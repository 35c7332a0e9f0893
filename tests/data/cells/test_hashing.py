import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from paceline.data.cells.hashing import hash_rows, hash_texts


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("ab\0é", max_size=20)))
def test_hash_depends_on_the_text_alone(texts):
    hashes = hash_texts(pa.array(["before", *texts], pa.string())[1:]).tolist()
    assert hashes == [hash_texts(pa.array([text]))[0] for text in texts]
    assert len(set(hashes)) == len(set(texts))


def test_hashes_never_change():
    """Splits are drawn from them, so another value would move rows between training and validation."""
    assert hash_texts(pa.array(["Card declined"])).tolist() == [12348264750915299146]


def test_rows_hash_alike_whatever_their_types_and_padding():
    def hashes(**columns):
        return hash_rows(pa.table(columns).columns).tolist()

    assert hashes(a=[1.0, None], b=["x", "y"]) == hashes(a=["1", ""], b=[" x", "y"])
    assert hashes(a=["x"], b=["y"]) != hashes(a=["y"], b=["x"])
