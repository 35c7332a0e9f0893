import numpy as np
import pytest
import torch

from paceline.engine.prefetch import prefetch_batches
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.data.batches import TrainingBatches


def augmented_batches():
    options = {"shuffle": True, "augmented": ["image"], "describe": str}
    return TrainingBatches(Preprocessor({}, {}), {"rows": np.arange(10)}, np.arange(10), 4, 0, **options)


def test_order_and_augmentation_differ_between_epochs():
    fed = list(prefetch_batches(augmented_batches(), 0, 6, 0, 0))
    first, second = (
        {key: torch.cat([b[key] for b in epoch]) for key in fed[0]} for epoch in (fed[:3], fed[3:])
    )
    assert sorted(first["rows"].tolist()) == sorted(second["rows"].tolist()) == list(range(10))
    assert first["rows"].tolist() != second["rows"].tolist()
    assert not torch.isin(first["image/draws"], second["image/draws"]).any()


@pytest.mark.parametrize("threads", [None, 1, 3])
def test_batches_are_equal_for_any_number_of_threads_and_any_start(threads):
    expected = list(prefetch_batches(augmented_batches(), 0, 20, 0, 0))
    fed = list(prefetch_batches(augmented_batches(), 5, 20, threads, 2))
    torch.testing.assert_close(fed, expected[5:], rtol=0, atol=0)


def test_an_error_in_a_prefetch_thread_reaches_the_loop():
    batches = augmented_batches()
    batches.batch = lambda epoch, index: 1 / 0
    with pytest.raises(ZeroDivisionError):
        next(prefetch_batches(batches, 0, 5, 2, 2))
