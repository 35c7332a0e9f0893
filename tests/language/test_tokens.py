from collections import Counter

import numpy as np
import pytest

import paceline
from paceline.language.kneser_ney import KneserNey
from paceline.language.tokenizers import fit_tokenizer, load_tokenizer

TEXT = "b a  c\n\nb <unk> a b\nnaïve 猫 end"


def test_word_ids_go_by_falling_count_then_alphabetically():
    tokenizer = fit_tokenizer("word", [TEXT], None, 1)
    assert tokenizer.tokens == ["<eos>", "b", "a", "<unk>", "c", "end", "naïve", "猫"]
    assert tokenizer.encode("a zebra\nb").tolist() == [2, 3, 0, 1, 0]


@pytest.mark.parametrize("kind", ["char", "bpe"])
def test_lossless_tokenizers_give_the_text_back_after_saving(kind):
    tokenizer = load_tokenizer(fit_tokenizer(kind, [TEXT] * 3, 300, 1).to_json())
    text = TEXT + (" unseen 🙂\t\r\n" if kind == "bpe" else "")
    assert "".join(map(tokenizer.writer(), tokenizer.encode(text))) == text


def test_token_windows_cut_rows_and_look_one_token_ahead():
    pairs = [(x.tolist(), y.tolist()) for x, y in paceline.token_windows(range(17), batch_size=2, window=3)]
    assert pairs == [
        ([[0, 1, 2], [8, 9, 10]], [[1, 2, 3], [9, 10, 11]]),
        ([[3, 4, 5], [11, 12, 13]], [[4, 5, 6], [12, 13, 14]]),
    ]


@pytest.mark.parametrize(
    ("ids", "message"), [([], "too few"), (range(7), "need 8"), (["a"], "whole numbers")]
)
def test_token_windows_refuse_what_makes_no_window(ids, message):
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.token_windows(ids, batch_size=2, window=3)


def distribution(model, contexts):
    probs = np.zeros((contexts.shape[1], len(model.tables["unigrams"])), np.float32)
    model.add_to(probs, contexts, np.ones(len(probs)))
    return probs


def test_kneser_ney_probabilities_sum_to_one_and_agree_in_every_form():
    random = np.random.default_rng(0)
    model, tokens = KneserNey.fit(random.zipf(1.5, 3000) % 20, 21, 4), random.integers(0, 21, 200)
    contexts = model.contexts_after(tokens[:-1], 199)
    one_by_one = [model.contexts_after(tokens[:stop], 1) for stop in range(1, 200)]
    np.testing.assert_array_equal(contexts, np.hstack(one_by_one))
    whole, depths = distribution(model, contexts), (contexts >= 0).sum(0)
    np.testing.assert_allclose(whole, np.vstack([distribution(model, one) for one in one_by_one]), rtol=1e-5)
    picked, picked_depths = model.probabilities(tokens)
    np.testing.assert_allclose(whole.sum(1), 1, rtol=1e-5)
    np.testing.assert_allclose(whole[np.arange(199), tokens[1:]], picked, rtol=1e-5)
    np.testing.assert_array_equal(depths, picked_depths)


def test_kneser_ney_backs_off_to_the_number_of_contexts_and_not_to_frequency():
    tokens = np.array([0, 1] * 50 + [2, 5, 3, 5, 4, 5, 6])  # 1 is common but only follows 0
    assert Counter(tokens)[1] > Counter(tokens)[5]
    (probs,) = distribution(KneserNey.fit(tokens, 8, 2), np.array([[7]]))
    assert probs[5] > 2 * probs[1]


def test_byte_pairs_are_learnt_from_a_line_without_spaces_in_pieces():
    line = "ab" * 20_000
    tokenizer = fit_tokenizer("bpe", [line], 300, 1)
    assert max(map(len, tokenizer.tokens)) <= 200
    assert "".join(map(tokenizer.writer(), tokenizer.encode(line))) == line
