import itertools
import math
import random
import string

import pytest
import torch
from safetensors.torch import load_file

import paceline
from paceline.data.cells.words import hash_word
from paceline.nn.decoder import PointerGenerator
from paceline.rows.columns.heads.text import _joined
from tests import samples


def notes(rows, seed):
    """The title copies a made-up name and place, which no other row has, from anywhere in the note."""
    chance = random.Random(seed)

    def filler():
        return chance.sample(samples.FILLER, chance.randint(0, 3))

    for _ in range(rows):
        name, place = ("".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(2))
        parts = chance.sample([["from", name], ["at", place]], 2)
        words = [*filler(), *parts[0], *filler(), *parts[1], *filler()]
        yield {"note": " ".join(words), "title": f"{name} visits {place}", "order": parts[0][0]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("titles")
    small = {"embedding": 32, "hidden": 32}
    config = samples.QUIET | {
        "data": {"train": list(notes(1000, seed=0))},
        "inputs": {"note": {"type": "text", "encoder": {"type": "lstm", **small}}},
        "heads": {"title": {"type": "text", **small}, "order": {}},
        "train": {"epochs": 6},
    }
    paceline.train(config, out=out)
    return out


@pytest.mark.parametrize("beams", [1, 3])
def test_it_copies_words_that_it_has_never_seen(run, beams):
    model, unseen = paceline.load(run, overrides={"heads.title.beams": beams}), list(notes(200, seed=1))
    exact = sum(row["title_predicted"] == row["title"] for row in model.predict(unseen)) / len(unseen)
    heads = model.evaluate(unseen)["heads"]
    assert heads["title"]["exact_match"] == exact >= 0.95
    assert heads["order"]["accuracy"] >= 0.95


def test_perplexity_does_not_count_padding(run):
    model, rows = paceline.load(run), list(notes(7, seed=2))
    rows[0]["title"] += " again and again"
    alone, together = (model.evaluate(rows, batch_size=size)["heads"]["title"] for size in (1, 7))
    assert alone == pytest.approx(together, rel=1e-4)


@pytest.mark.parametrize("header", ["", "3 3\n"], ids=["glove", "word2vec"])
def test_word_vectors_start_from_a_text_file(tmp_path, header):
    (tmp_path / "vectors.txt").write_text(header + "card 1 2 3\nzebra 0 0 1\nRefund -4 5e-1 6\n")
    config = samples.text_config(samples.write_csv(tmp_path / "a.csv", samples.tickets()))
    config["inputs"] = {"body": {"encoder": {"type": "lstm", "vectors": tmp_path / "vectors.txt"}}}
    paceline.train(config | {"freeze": {"all_but": ["heads"]}}, out=tmp_path / "run")
    vocabulary = paceline.load(tmp_path / "run")._trained.preprocessor.inputs["body"][0].vocabulary
    table = load_file(tmp_path / "run/model/model.safetensors")["encoders.body.words.weight"]
    started = table[[vocabulary.index(hash_word("card")), vocabulary.index(hash_word("refund"))]]
    torch.testing.assert_close(started, torch.tensor([[1, 2, 3], [-4, 0.5, 6]]))


def test_quotes_are_paired_and_do_not_let_words_repeat(tmp_path):
    rows = [{"body": f"they said w{i} today", "title": f"Said 'w{i}' today"} for i in range(20)]
    config = {
        "data": {"train": str(samples.write_csv(tmp_path / "a.csv", rows)), "valid": 0},
        "inputs": {"body": {"type": "text"}},
        "heads": {"title": {"type": "text"}},
        "train": {"steps": 1},
    }
    paceline.train(config, out=tmp_path / "run")
    for row in paceline.load(tmp_path / "run").predict(rows):
        words = row["title_predicted"].lower().split()
        assert len(words) == len(set(words)) and "'" not in words
    assert _joined(["He", "said", "'", "no", "more", "'", ",", "twice"]) == "He said 'no more', twice"


@pytest.mark.parametrize("beams", [1, 3])
def test_where_words_may_repeat_a_title_still_never_stutters(tmp_path, beams):
    """Barely trained, it likes "the" best wherever it is."""
    rows = [
        ticket | {"title": "the {topic} of the {team} in the".format(**ticket)}
        for ticket in samples.tickets(60)
    ]
    config = samples.text_config(rows, steps=8) | {"heads": {"title": {"type": "text", "beams": beams}}}
    written = [
        row["title_predicted"].split() for row in paceline.train(config, out=tmp_path).model.predict(rows)
    ]
    assert any(words.count("the") > 1 for words in written)
    for words in written:
        pairs = list(itertools.pairwise(words))
        assert len(set(pairs)) == len(pairs) and all(a != b for a, b in pairs)


def test_a_decoder_that_is_sure_to_copy_still_scores_its_own_words_accurately():
    """A rounded gate differs between torch and ONNX Runtime, which made `export` refuse such a model."""
    decoder = PointerGenerator(2, 8, 5, 4, 4, 0.0, 3, repeats=False, stutters=False).eval()
    decoder.output.weight.data[:], decoder.output.bias.data[:] = 0, torch.tensor([0.0] * 5 + [18.0])
    source = decoder.read(torch.ones(1, 2), torch.tensor([[6, 7]]), torch.tensor([[5, 6]]))
    assert decoder.nats(*source, torch.tensor([[3]])).item() == pytest.approx(18 + math.log(5), abs=1e-3)
