"""The default tokenizer suits the text, and unknown words never improve a score."""

import csv
import io
import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest

import paceline
from paceline.language.byte_pairs import train_byte_pairs
from paceline.language.plan import _default_tokenizer
from paceline.language.spelling import SpellingModel, whitespace_cost
from paceline.language.tokenizers import fit_tokenizer
from paceline.workflows.compare import compare_runs
from tests import samples

RANDOM = random.Random(0)
SYLLABLES = ["ma", "li", "an", "ra", "el", "no", "ka", "so", "em", "ti", "da", "ri"]
NAMES = RANDOM.sample(["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)], 600)


def sentences(words, count=300):
    return "".join(f"the {RANDOM.choice(words)} sees a {RANDOM.choice(words)}\n" for _ in range(count))


def train(folder, text, name="run", **language):
    (folder / "corpus.txt").write_text(text)
    config = samples.language_config(str(folder / "corpus.txt"), steps=30)
    config["language"] |= language
    return paceline.train(config, out=folder / name)


@pytest.mark.parametrize(
    ("text", "corpus_bytes", "expected"),
    [
        ("\n".join(NAMES), 10**7, "char"),
        ("吾輩は猫である。名前はまだ無い。どこで生れたか見当がつかぬ。\n" * 50, 10**7, "char"),
        (sentences(NAMES), 10**4, "char"),
        (sentences(NAMES), 10**6, "bpe"),
        ("def f ( x ) :\n    if x :\n        return x\n    return 0\n" * 99, 10**6, "bpe"),
        (sentences(NAMES[:20]), 10**6, "word"),
        (sentences(NAMES + ["<unk>"] * 50), 10**4, "word"),
        (sentences(NAMES) + "a <unk> in passing\n", 10**6, "bpe"),
    ],
    ids=["names", "japanese", "short", "prose", "code", "few words", "closed vocabulary", "stray unk"],
)
def test_the_default_tokenizer_suits_the_text(text, corpus_bytes, expected):
    assert _default_tokenizer(text, corpus_bytes) == expected


@pytest.mark.parametrize("language", [{}, {"tokenizer": "word"}])
def test_a_list_of_names_ranks_gibberish_below_a_new_name(language, tmp_path, command):
    run = train(tmp_path, "\n".join(NAMES[1:]) + "\n", **language)
    assert run.valid["perplexity"] > 2 and 1 < run.valid["bits_per_byte"] < 5
    assert "Bits per byte" in (tmp_path / "run/report.html").read_text()
    lines = [NAMES[0], "xqzt", "<unk>", "ΩΩΩΩ"]
    (tmp_path / "lines.txt").write_text("\n".join(lines) + "\n", "utf-8")
    output = command("predict", tmp_path / "run", tmp_path / "lines.txt", "--lines")[1]
    name, *others = scores = [float(row["log_probability"]) for row in csv.DictReader(io.StringIO(output))]
    assert name > max(others)
    by_token = [sum(row["log_probability"] for row in run.model.predict(line + "\n")) for line in lines]
    assert scores == pytest.approx(by_token, rel=1e-4)


def test_a_smaller_vocabulary_does_not_score_better_and_any_two_models_compare(tmp_path):
    text = sentences(NAMES[:30], 600)
    whole, cut = train(tmp_path, text, "whole"), train(tmp_path, text, "cut", vocabulary=6)
    assert cut.valid["unknown_rate"] > 0.3 and cut.valid["perplexity"] > whole.valid["perplexity"]
    train(tmp_path, text, "subwords", tokenizer="bpe", vocabulary=260)
    names = [str(tmp_path / name) for name in ("whole", "cut", "subwords")]
    for on in (None, str(tmp_path / "corpus.txt")):
        comparison = compare_runs(names, on=on)
        first, *bits = (run["scores"]["bits_per_byte"] for run in comparison["runs"])
        assert [test["better"] for test in comparison["tests"]] == [names[0]] * 2
        assert [test["gap"] for test in comparison["tests"]] == pytest.approx(
            np.array(bits) - first, rel=1e-3
        )


def test_a_corpus_with_its_own_unk_keeps_the_published_perplexity(tmp_path):
    text = sentences([*NAMES[:9], "<unk>"])
    model = train(tmp_path, text).model
    scores, ids = model.evaluate(tmp_path / "corpus.txt"), model._trained.tokenizer.encode(text)
    nats = -model._trained.stream().score(ids).sum()
    assert scores["unknown_rate"] > 0 and scores["loss"] == pytest.approx(nats / len(ids))
    assert scores["bits_per_byte"] == pytest.approx(nats / math.log(2) / len(text))
    literal, unlisted = (model.predict(f"the {word}")[1]["log_probability"] for word in ("<unk>", "zebra"))
    assert unlisted < literal - 10


def test_a_literal_unk_gets_only_its_share_of_the_id():
    tokenizer = fit_tokenizer("word", ["a a a a <unk> b c d\n"], 3, 1)
    assert tokenizer.spelling_costs("<unk>", tokenizer.encode("<unk>")) == pytest.approx([math.log(4), 0])


def test_spellings_are_a_distribution_and_do_not_depend_on_their_neighbours():
    model = SpellingModel(["a", "b", "ab", "ba", "aab", "bb"])
    words = ["".join(letters) for n in range(1, 9) for letters in itertools.product("ab", repeat=n)]
    assert 0.3 < np.exp(-model.costs(words)).sum() <= 1
    assert model.costs(words)[:20] == pytest.approx([model.costs([word])[0] for word in words[:20]])


def test_only_irregular_white_space_costs_bits():
    assert whitespace_cost("a b\nc d\n") == whitespace_cost(" a b \n c d \n") == 0
    assert whitespace_cost("a\n\tb\n" * 50) == pytest.approx(100 * math.log(2) + math.log(256))


def test_merges_are_those_of_counting_all_pairs_anew():
    learnt = train_byte_pairs(["\n".join([*NAMES, "aaaaa", "aaaaa"])], 300)["model"]["merges"]
    words = [list(word) for word in [*NAMES, "aaaaa", "aaaaa"]]
    assert len(learnt) == 44
    for left, right in learnt:
        counts = Counter(pair for word in words for pair in itertools.pairwise(word))
        assert counts[left, right] == max(counts.values())
        for word in words:
            for i in range(len(word)):
                if word[i : i + 2] == [left, right]:
                    word[i : i + 2] = [left + right]
