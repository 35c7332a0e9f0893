from dataclasses import replace

import numpy as np
import pytest

import paceline
from paceline.language.mixture import RecencyCache
from tests import samples

UNIGRAMS = np.array([0.5, 0.2, 0.2, 0.05, 0.05])


@pytest.mark.parametrize("window", [1, 4, 100])
@pytest.mark.parametrize("weights", [[0.3, 0.7], [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]])
def test_counting_by_sorting_equals_adding_up_each_window(window, weights):
    tokens = np.random.default_rng(0).choice(5, 60, p=UNIGRAMS)
    cache = RecencyCache.of(window, UNIGRAMS, weights)
    recent, added = cache.recent_boosts(tokens[:-1], 59)
    hits = (added * (recent == tokens[1:, None])).sum(1)
    probs = UNIGRAMS[tokens[1:]]
    assert cache.mix(probs, tokens) == pytest.approx((probs + hits) / (1 + added.sum(1)))
    last, added_last = cache.recent_boosts(tokens[:-1], 1)
    assert np.bincount(last, added_last[0], 5) == pytest.approx(np.bincount(recent, added[-1], 5))


def test_the_weights_grow_only_for_a_text_that_repeats_itself():
    random, even = np.random.default_rng(0), np.full(200, 1 / 200)
    cache, probs = RecencyCache.of(50, even, None), np.full(3999, 1 / 200)
    assert cache.fitted(probs, random.integers(200, size=4000)).weights[::3].max() < 0.03
    topics = np.concatenate([random.choice(random.integers(200, size=10), 200) for _ in range(20)])
    fitted = cache.fitted(probs, topics)
    assert fitted.weights[::3].sum() > 1
    halved = replace(fitted, weights=fitted.weights / 2)
    assert np.log(fitted.mix(probs, topics)).sum() > np.log(halved.mix(probs, topics)).sum()


def test_validation_and_a_stream_agree_across_their_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("paceline.language.training.BLOCK_TOKENS", 50)
    monkeypatch.setattr("paceline.language.stream.WINDOW", 7)
    config = samples.language_config(samples.write_corpus(tmp_path / "corpus.txt"), epochs=1)
    (held := tmp_path / "held.txt").write_text("mouse the bird chases ball\nthe cat sees nothing\n" * 20)
    runs = {
        recent: paceline.train(
            config, out=tmp_path / str(recent), overrides={"data.valid": held, "language.recent": recent}
        )
        for recent in (None, 20)
    }
    assert runs[20].model.evaluate(held)["loss"] == pytest.approx(runs[20].valid["loss"], rel=1e-5)
    assert runs[20].valid["loss"] < runs[None].valid["loss"] - 0.2
