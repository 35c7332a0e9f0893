import json
import math
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import paceline
from tests import samples, tiny_models
from tests.serving.shipped import serving

TEXT = "the cat sees the ball\na dog é 猫"


@pytest.fixture(scope="module", params=[tiny_models.write_gpt2, tiny_models.write_llama])
def tuned(request, tmp_path_factory):
    """A run whose source is gone, and transformers' own model and tokenizer from its export."""
    folder = tmp_path_factory.mktemp("causal")
    run = paceline.train(tiny_models.causal_config(folder, request.param), out=folder / "run")
    shutil.rmtree(folder / "causal")
    paceline.export(run, folder / "export", format="transformers")
    return run, *(
        loader.from_pretrained(folder / "export") for loader in (AutoModelForCausalLM, AutoTokenizer)
    )


def theirs(model, ids):
    with torch.no_grad():
        scores = model(torch.tensor([[1, *ids[:-1]]])).logits[0].log_softmax(-1)
    return scores[range(len(ids)), ids].tolist()


def test_tuning_lowers_the_bits_a_byte_and_the_result_has_both(tuned):
    run = tuned[0]
    assert run.valid["bits_per_byte"] < run.untuned["bits_per_byte"] - 0.05
    assert run.valid["tokens"] == run.untuned["tokens"]


def test_each_token_has_the_score_that_transformers_gives_it(tuned):
    run, model, tokenizer = tuned
    predicted, ids = run.model.predict(TEXT), tokenizer(TEXT)["input_ids"]
    assert [row["log_probability"] for row in predicted] == pytest.approx(theirs(model, ids), abs=1e-4)
    assert "".join(row["token"] for row in predicted).startswith("the cat sees the ball\na dog ")


def test_beyond_the_context_every_token_is_scored_once_and_all_verbs_agree(tuned, tmp_path, command):
    run, model, tokenizer = tuned
    text = " ".join([TEXT.replace("\n", " ")] * 50) + "\n"
    (tmp_path / "long.txt").write_text(text, encoding="utf-8")
    ids, scores = tokenizer(text)["input_ids"], [row["log_probability"] for row in run.model.predict(text)]
    # A context holds 32 tokens. The second has the mark of a start, and the last 4 of the first.
    assert scores[:59] == pytest.approx(theirs(model, ids[:32]) + theirs(model, ids[27:59])[5:], abs=1e-4)
    scored = run.model.evaluate(tmp_path / "long.txt")
    assert scored["tokens"] == len(scores) == len(ids) > 512
    assert scored["bits_per_byte"] == pytest.approx(-sum(scores) / math.log(2) / len(text.encode()))
    (line,) = json.loads(command("predict", run.path, tmp_path / "long.txt", "--lines", "--json")[1])[
        "predictions"
    ]
    assert line["log_probability"] == pytest.approx(sum(scores))


def test_greedy_text_is_that_of_transformers_and_reads_each_token_once(tuned, monkeypatch):
    run, model, tokenizer = tuned
    ids = torch.tensor([[1, *tokenizer("the cat")["input_ids"]]])
    barred = [0, 1, *range(len(tokenizer), model.config.vocab_size)]
    written = model.generate(ids, max_new_tokens=12, do_sample=False, suppress_tokens=barred)[
        0, ids.shape[1] :
    ]
    read, embed = [], torch.nn.Embedding.forward
    monkeypatch.setattr(
        torch.nn.Embedding,
        "forward",
        lambda self, x: read.append(x.numel() * (self.num_embeddings > 32)) or embed(self, x),
    )
    assert run.model.generate("the cat", tokens=12, temperature=0) == tokenizer.decode(written)
    assert sum(read) == ids.shape[1] + 11


def test_a_tuning_that_does_harm_delivers_the_model_as_it_came(tmp_path, caplog):
    config = tiny_models.causal_config(tmp_path, steps=3, optimizer={"type": "adamw", "lr": 30.0})
    config["language"]["model"]["tune"] = "all"
    run = paceline.train(config, out=tmp_path / "run")
    assert run.valid == run.untuned and "delivered as it came" in caplog.text
    ids = AutoTokenizer.from_pretrained(tmp_path / "causal")(TEXT)["input_ids"]
    untuned = theirs(AutoModelForCausalLM.from_pretrained(tmp_path / "causal"), ids)
    assert [row["log_probability"] for row in run.model.predict(TEXT)] == pytest.approx(untuned, abs=1e-4)


def test_it_is_served_reported_and_refused_for_onnx(tuned, tmp_path):
    run = tuned[0]
    with serving(run.model) as client:
        answer = client.post("/generate", json={"prompt": "a dog", "tokens": 5, "seed": 3}).json()
    assert answer["text"] == run.model.generate("a dog", tokens=5, seed=3)
    assert "untuned" in (run.path / "report.html").read_text()
    with pytest.raises(paceline.PacelineError, match="cannot be exported to ONNX"):
        paceline.export(run, tmp_path / "onnx")
    with pytest.raises(paceline.PacelineError, match="was not touched"):
        paceline.export(run, run.path.parent / "export", format="transformers")


@pytest.mark.parametrize(
    "setting",
    ["language.tokenizer=char", "language.ngrams=3", "language.model.hidden=8", "recipe=zaremba-small"],
)
def test_a_setting_for_a_model_from_scratch_is_refused(setting, tmp_path, command):
    corpus = samples.write_corpus(tmp_path / "a.txt")
    code, _, said = command("train", corpus, "--language", "--pretrained", setting, "--out", tmp_path / "run")
    assert code == 2 and setting in said and "no effect" in said


@pytest.mark.parametrize("kind", ["masked", "t5", "resnet"])
def test_a_model_of_another_kind_is_refused(kind, tmp_path):
    def masked(folder):
        return tiny_models.save(
            folder, "BertForMaskedLM", vocab_size=tiny_models.write_pieces(folder, False), **tiny_models.SIZES
        )

    write = {"masked": masked, "t5": tiny_models.write_t5, "resnet": lambda at: str(samples.write_resnet(at))}
    with pytest.raises(paceline.PacelineError, match=r"needs a causal language model|does not read text"):
        paceline.train(tiny_models.causal_config(tmp_path, write[kind]), out=tmp_path / "run")
