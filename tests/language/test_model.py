import csv
import io
import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import paceline
from paceline.language import stream
from paceline.language.numpy_rnn import NumpyLanguageBackend
from paceline.language.trained import sample_token
from tests import samples

TEXT = "the cat sees a mouse\nmy bird likes nothing\n" * 3


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language")
    paceline.train(
        samples.language_config(samples.write_corpus(folder / "corpus.txt"), epochs=4), out=folder / "run"
    )
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return paceline.load(run)


def log_probs(model, text, **options):
    return [row["log_probability"] for row in model.predict(text, **options)]


def test_every_token_of_a_corpus_of_prime_length_is_scored_once(tmp_path, monkeypatch):
    config = samples.language_config(samples.write_corpus(tmp_path / "corpus.txt"), epochs=1)
    (tmp_path / "held.txt").write_text("the cat sees " * 33 + "nothing")
    overrides = {"language.ngrams": None, "data.valid": tmp_path / "held.txt", "evaluate.streams": 7}
    result = paceline.train(config, out=tmp_path / "run", overrides=overrides)
    model = paceline.load(tmp_path / "run")
    ids = torch.tensor(
        [
            model._trained.tokenizer.line_end,
            *model._trained.tokenizer.encode((tmp_path / "held.txt").read_text()),
        ]
    )
    whole = model._trained.network.network.double()(ids[None, :-1])[0][0]
    expected = -whole[torch.arange(101), ids[1:]].mean().item()
    monkeypatch.setattr(stream, "WINDOW", 16)
    for scores in (paceline.load(tmp_path / "run").evaluate(tmp_path / "held.txt"), result.valid):
        assert (scores["tokens"], scores["loss"]) == (101, pytest.approx(expected, rel=1e-5))
    records = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert [record["metrics"]["tokens"] for record in records if record["split"] == "valid"] == [101]


@pytest.mark.parametrize("cache", [0, 20])
def test_predict_and_evaluate_agree_across_windows(model, tmp_path, monkeypatch, cache):
    (tmp_path / "text.txt").write_text(TEXT)
    monkeypatch.setattr(stream, "WINDOW", 7)
    loss = model.evaluate(tmp_path / "text.txt", cache=cache)["loss"]
    assert -np.mean(log_probs(model, TEXT, cache=cache)) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("cache", [0, 20])
def test_later_tokens_never_change_an_earlier_tokens_chance(model, cache):
    one, other = (log_probs(model, TEXT + end, cache=cache) for end in ("a dog sees", "nothing nothing the"))
    assert one[:-4] == other[:-4] and one[-4:] != other[-4:]


def test_chances_sum_to_one_with_ngrams_and_the_cache(model):
    np.testing.assert_allclose(
        model._trained.stream(cache=20).next_token_probs(model._trained.tokenizer.encode(TEXT))().sum(1),
        1,
        rtol=1e-5,
    )


def test_the_cache_helps_with_text_that_repeats_itself(model):
    odd = "mouse the bird chases ball\n" * 10
    assert np.mean(log_probs(model, odd, cache=100)) > np.mean(log_probs(model, odd)) + 0.2


def test_each_line_is_scored_on_its_own(run, model, tmp_path, command):
    lines = ["the cat sees nothing", "", "nothing the sees cat ball ball"]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    rows = list(csv.DictReader(io.StringIO(command("predict", run, tmp_path / "lines.txt", "--lines")[1])))
    expected = [sum(log_probs(model, line + "\n")) for line in lines]
    assert [float(row["log_probability"]) for row in rows] == pytest.approx(expected, rel=1e-4)


def test_generation_repeats_with_a_seed_and_at_zero_follows_predict(model):
    assert model.generate("a dog", tokens=30, seed=1) == model.generate("a dog", tokens=30, seed=1)
    assert model.generate("a dog", tokens=30, seed=1) != model.generate("a dog", tokens=30, seed=2)
    rows = model.predict("a dog" + model.generate("a dog", tokens=8, temperature=0))[2:10]
    assert [row["token"] for row in rows] == [row["predicted"] for row in rows]


def test_an_unknown_prompt_word_is_named_and_generation_goes_on(run, command):
    code, output, notices = command("generate", run, "--prompt", "the zebra", "--tokens", 5, "--seed", 0)
    assert code == 0 and '"zebra"' in notices and output.startswith("the zebra") and len(output.split()) > 3


@pytest.mark.parametrize(
    ("top_k", "top_p", "allowed"), [(2, 1.0, {1, 3}), (None, 0.8, {1, 3, 0}), (None, 0.1, {1})]
)
def test_top_k_and_top_p_cut_the_tail(top_k, top_p, allowed):
    random = np.random.default_rng(0)
    assert {
        sample_token(np.array([0.2, 0.4, 0.1, 0.3]), 1, top_k, top_p, random) for _ in range(200)
    } == allowed


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_lossless_tokenizers_report_bits_per_byte(tmp_path, tokenizer):
    path = tmp_path / "corpus.txt"
    path.write_text("naïve café 猫\n" * 200, "utf-8")
    overrides = {"language.tokenizer": tokenizer, "language.model.type": "gru"}
    paceline.train(samples.language_config(str(path), steps=3), out=tmp_path / "run", overrides=overrides)
    scores = paceline.load(tmp_path / "run").evaluate(path)
    assert scores["bits_per_byte"] == pytest.approx(
        scores["loss"] * scores["tokens"] / math.log(2) / path.stat().st_size
    )


@pytest.mark.parametrize(("text", "message"), [("", "empty"), (" \n\n", "empty"), ("a b c\n", "too few")])
def test_a_corpus_that_is_too_small_gets_a_message(tmp_path, text, message):
    (tmp_path / "corpus.txt").write_text(text)
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.train(
            {"data": {"train": tmp_path / "corpus.txt"}, "recipe": "zaremba-small"}, out=tmp_path / "run"
        )


@pytest.mark.parametrize(
    "network",
    [{}, {"type": "gru", "layers": 2, "embedding": 8}, {"tied": False, "normalize": False, "layers": 2}],
)
def test_the_network_that_writes_equals_the_one_that_trains(tmp_path, network):
    config = samples.language_config(samples.write_corpus(tmp_path / "corpus.txt"), steps=20)
    config["language"]["model"] |= network
    trained = paceline.train(config, out=tmp_path / "run").model._trained
    ids, writer = trained.tokenizer.encode(TEXT).astype(np.int64)[None], NumpyLanguageBackend(trained.saved)
    first, _, state = writer.next_token_probs(ids[:, :5], None)
    written = np.concatenate([first, writer.next_token_probs(ids[:, 5:], state)[0]], 1)
    np.testing.assert_allclose(written, trained.network.next_token_probs(ids, None)[0], rtol=1e-4)


def test_a_small_model_writes_without_torch(run, model):
    program = "import sys; sys.modules['torch'] = None; import paceline\n"
    program += f"print(paceline.load({str(run)!r}).generate(seed=0))"
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True) == model.generate(seed=0) + "\n"
    )


@pytest.mark.parametrize(("top_k", "top_p"), [(None, 1), (30, 1), (None, 0.9), (30, 0.5), (5000, 0.99)])
@pytest.mark.parametrize("temperature", [1, 0.7])
def test_a_draw_is_that_of_sorting_all_the_chances(temperature, top_k, top_p):
    for seed in range(50):
        chances = np.random.default_rng(seed).dirichlet(np.full(1000, 0.1)).astype(np.float32)
        weights = chances.astype(float) ** (1 / temperature)
        order = np.argsort(-weights, kind="stable")[:top_k] if top_k or top_p < 1 else np.arange(1000)
        sums = weights[order].cumsum()
        point = np.random.default_rng(seed).random() * sums[sums.searchsorted(top_p * sums[-1])]
        assert (
            sample_token(chances, temperature, top_k, top_p, np.random.default_rng(seed))
            == order[sums.searchsorted(point)]
        )
