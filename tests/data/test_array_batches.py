import numpy as np
import pytest

import paceline

X, Y = np.arange(22).reshape(11, 2), np.arange(11)


def batches(**options):
    return paceline.array_batches({"x": X}, {"y": Y}, batch_size=4, **options)


@pytest.mark.parametrize(("last", "sizes"), [("keep", [4, 4, 3]), ("drop", [4, 4]), ("pad", [4, 4, 4])])
def test_the_last_batch_is_kept_dropped_or_padded(last, sizes):
    made = list(batches(last=last, initial_states={"h": (3,)}))
    assert [len(batch["x"]) for batch in made] == [len(batch["h"]) for batch in made] == sizes
    if last == "pad":
        assert made[-1]["mask"].tolist() == [True, True, True, False]


def test_shapes_are_known_before_iterating_and_states_are_fresh():
    source = batches(initial_states={"h": (3,)})
    assert source.shapes == {"x": (4, 2), "y": (4,), "h": (4, 3)}
    source.batch(0, 0)["h"] += 1
    assert not source.batch(0, 0)["h"].any()


def test_each_epoch_has_its_own_order_of_all_rows():
    source = batches(shuffle=True)
    first, second = (np.concatenate([batch["y"] for batch in source]) for _ in range(2))
    assert sorted(first) == sorted(second) == Y.tolist() != first.tolist() != second.tolist()
    again = batches(shuffle=True).batch(1, 0)
    assert again["y"].tolist() == second[:4].tolist() == (again["x"][:, 0] // 2).tolist()


def test_arrays_of_unequal_length_are_named():
    with pytest.raises(paceline.PacelineError, match='"x" has 11, "y" has 10'):
        paceline.array_batches({"x": X}, {"y": Y[1:]}, batch_size=4)


def test_repeat_first_gives_one_batch_as_often_as_there_are_batches():
    assert [batch["y"].tolist() for batch in paceline.repeat_first(batches())] == [[0, 1, 2, 3]] * 3
