import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier

import paceline
from tests import samples
from tests.serving.shipped import small_run

ROWS = samples.tickets(40, seed=3)
TEXTS = [row["body"] for row in ROWS[:5]]


@pytest.fixture(scope="module")
def reader(tmp_path_factory, private_cache):
    """A blend in folds, with one input."""
    overrides = {"train.epochs": 8, "machine.threads": 1}
    out = tmp_path_factory.mktemp("reader") / "run"
    rows = [row | {"code": len(row["topic"])} for row in samples.tickets(120)]
    return paceline.train(
        rows,
        targets=["topic", "code"],
        inputs="body",
        folds=2,
        out=out,
        overrides=overrides | {"heads.code.type": "category"},
    ).model


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, pd.Index, pl.Series, pa.array])
def test_bare_texts_are_the_one_input(reader, kind):
    assert reader.predict(kind(TEXTS)) == reader.predict([{"body": text} for text in TEXTS])


def test_a_pandas_frame_comes_back_with_its_index_and_types_and_is_not_changed(reader):
    frame = pd.DataFrame(ROWS[:4], index=[7, 3, 3, 0]).astype({"plan": "category"}).assign(topic_predicted=1)
    before, listed = frame.copy(), reader.predict(ROWS[:4], top_k=2)
    result = reader.predict(frame, top_k=2, as_frame=True)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(result[list(ROWS[0])], frame[list(ROWS[0])])
    assert result.to_dict("records") == listed and result["code_predicted"].dtype == "int64"
    assert list(reader.predict(frame["body"], as_frame=True).index) == [7, 3, 3, 0]
    assert reader.predict(frame, min_confidence=1, as_frame=True)["code_predicted"].isna().all()
    assert list(reader.predict(frame[:0], top_k=2, as_frame=True)) == list(result)


def test_other_rows_come_back_as_their_own_kind_of_frame(reader):
    listed = reader.predict(ROWS)
    assert reader.predict(pl.DataFrame(ROWS), as_frame=True).to_dicts() == listed
    assert reader.predict(pl.LazyFrame(ROWS), as_frame=True).collect().to_dicts() == listed
    assert reader.predict(pa.Table.from_pylist(ROWS), as_frame=True).to_pylist() == listed
    assert reader.predict(ROWS, as_frame=True).to_dict("records") == listed


def test_probabilities_are_in_the_order_of_the_classes_and_give_the_loss(reader):
    assert reader.classes == {"topic": sorted(samples.TOPICS), "code": [4, 5, 6, 7]}
    chances = reader.probabilities(pd.DataFrame(ROWS))["topic"]
    wanted = reader.evaluate(ROWS)["heads"]["topic"]["loss"]
    assert log_loss([row["topic"] for row in ROWS], chances) == pytest.approx(wanted)
    listed = reader.predict(ROWS, probabilities=True)
    np.testing.assert_allclose(chances[:, 1], [row["topic_probability_login"] for row in listed])


def test_embeddings_put_like_rows_together_in_any_order(reader):
    vectors, topics = reader.embed(ROWS), [row["topic"] for row in ROWS]
    assert KNeighborsClassifier(1).fit(vectors[:20], topics[:20]).score(vectors[20:], topics[20:]) > 0.9
    np.testing.assert_allclose(reader.embed(TEXTS[::-1]), vectors[4::-1], atol=1e-5)


def test_every_kind_of_input_is_embedded_and_an_unusable_row_keeps_its_place(ticket_run, caplog):
    model, rows = paceline.load(ticket_run), [ROWS[0], ROWS[1] | {"size": "1e200"}, ROWS[2]]
    assert list(model.classes) == ["topic", "team", "tags"]
    for array in (model.embed(rows), model.probabilities(rows)["tags"]):
        assert np.isnan(array).all(1).tolist() == np.isnan(array).any(1).tolist() == [False, True, False]
    assert 'column "size" holds "1e200"' in caplog.text


def test_a_row_of_a_frame_is_a_row_and_bare_values_need_a_single_input(reader):
    model, frame = paceline.load(small_run()), pd.DataFrame(ROWS)
    assert model.predict(frame.iloc[2]) == model.predict(frame[2:3])
    for given in (frame["body"], TEXTS, np.ones((2, 4))):
        with pytest.raises(paceline.PacelineError, match=r"without the names of their columns.*Give a frame"):
            model.predict(given)
    with pytest.raises(paceline.PacelineError, match="put it in a list"):
        reader.predict("card declined")


def test_a_number_far_out_of_range_gets_a_warning(caplog):
    model = paceline.load(small_run())
    model.predict([ROWS[0] | {"size": 10}])
    assert not caplog.messages
    model.predict([ROWS[0] | {"size": 900}])
    assert 'column "size" is far outside training\'s range' in caplog.text


def test_a_model_survives_pickling(reader):
    assert pickle.loads(pickle.dumps(reader)).predict(ROWS) == reader.predict(ROWS)
