import dataclasses
import shutil

import numpy as np
import pytest
import tokenizers
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import paceline
from paceline.data.ragged import Ragged
from paceline.rows.columns.head_base import HeadCalibration
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.run.saved import read_model
from tests import samples, tiny_models

TITLES = {"card": "card declined", "refund": "money back please", "login": "locked", "profile": "name change"}


def rows(count, seed=0):
    return [
        ticket | {"title": TITLES[ticket["topic"]], "reply": f"{ticket['topic']} help"}
        for ticket in samples.tickets(count, seed)
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two text heads and a category on one model, whose source is gone."""
    folder = tmp_path_factory.mktemp("writer")
    config = tiny_models.titles_config(folder, steps=150, optimizer={"type": "adamw", "lr": 0.01})
    samples.write_csv(config["data"]["train"], rows(300))
    config["inputs"]["body"]["encoder"] |= {"tune": "all", "prompt": "why"}
    config["heads"] |= {"reply": {"type": "text"}}
    run = paceline.train(config, out=folder / "run")
    shutil.rmtree(folder / "t5")
    return run


@pytest.fixture(scope="module")
def layout(run):
    return Preprocessor.from_files(read_model(str(run.path)).files)


@pytest.mark.parametrize("beams", [1, 3])
def test_each_head_learns_its_own_column(run, beams):
    model = paceline.load(run, overrides={f"heads.{name}.beams": beams for name in ("title", "reply")})
    heads = model.evaluate(rows(40, seed=1))["heads"]
    assert min(heads["title"]["exact_match"], heads["reply"]["exact_match"], heads["topic"]["accuracy"]) > 0.8
    alone = model.evaluate(rows(8, seed=1), batch_size=1)["heads"]["title"]
    assert alone == pytest.approx(model.evaluate(rows(8, seed=1))["heads"]["title"], rel=1e-4)


def test_transformers_loads_the_export_and_writes_the_same(run, layout, tmp_path, command):
    code, _, said = command("export", run.path, "-o", tmp_path / "out", "--format", "transformers")
    assert code == 0 and 'only writes "title"' in said
    model, tokenizer = (
        loader.from_pretrained(tmp_path / "out") for loader in (AutoModelForSeq2SeqLM, AutoTokenizer)
    )
    texts = [row["body"] for row in rows(8, seed=2)]
    assert tokenizer.decode(tokenizer(texts[0])["input_ids"]).split()[0] == "why"
    read = tokenizer(texts, padding=True, return_tensors="pt")
    # Of several beams, `predict` may choose another than the likeliest.
    greedy = paceline.load(run, overrides={"heads.title.beams": 1})
    theirs = tokenizer.batch_decode(model.generate(**read, num_beams=1), skip_special_tokens=True)
    assert [text.strip() for text in theirs] == [
        answer["title_predicted"] for answer in greedy.predict(texts)
    ]
    beams, codec = model.generation_config.num_beams, layout.heads["title"]
    assert beams == read_model(str(run.path)).config().heads["title"].beams > 1
    searched = codec._texts(model.generate(**read, num_return_sequences=beams)[:, 1:].numpy() + 1)
    for row, answer in enumerate(run.model.predict(texts)):
        assert answer["title_predicted"] in searched[row * beams : (row + 1) * beams]
    labels = [row["title"] for row in rows(8, seed=2)]
    for text, label, tokens in zip(texts, labels, codec._tokenized(labels), strict=True):
        loss = model(**tokenizer(text, return_tensors="pt"), labels=torch.tensor([tokens])).loss
        ours = greedy.evaluate([{"body": text, "title": label}])["heads"]["title"]
        assert np.log(ours["perplexity"]) == pytest.approx(loss.item(), abs=2e-6, rel=1e-4)
    code, _, said = command("export", run.path, "-o", tmp_path / "onnx")
    assert code == 2 and "--format transformers" in said


@pytest.mark.parametrize("prompt", ["why", "why ", "why\n"])
def test_a_generator_reads_its_prompt_apart_from_the_text(layout, prompt):
    stored = layout.inputs["body"][0]
    prompted = dataclasses.replace(stored, prompt=prompt, tokenizer_prompts=True)
    exported, plain = map(tokenizers.Tokenizer.from_str, (prompted.exported_tokenizer(), stored.tokenizer))
    assert exported.encode("now card").ids == plain.encode("why now card").ids
    assert exported.encode("now", "card").ids == plain.encode("why now", "card").ids
    before, _, after = prompted.template
    assert before + prompted.inner.encode(["now card"])[0] + after == plain.encode("why now card").ids


def test_an_echo_is_dropped(layout):
    codec = layout.heads["title"]
    texts = ["card card Card declined", "money back money back now", "the then"]
    written = [
        codec.decide(np.array(codec.inner.encode([text])) + 1, {}, HeadCalibration()) for text in texts
    ]
    assert [decision.chosen[0] for decision in written] == ["card declined", "money back now", "the then"]


def test_an_encoder_without_a_decoder_falls_back_on_an_lstm_unless_one_is_demanded(tmp_path, caplog):
    config = tiny_models.titles_config(tmp_path, steps=1)
    config["inputs"]["body"]["encoder"]["name"] = str(samples.write_bert(tmp_path / "bert"))
    assert paceline.train(config, out=tmp_path / "run").steps == 1 and "has no decoder" in caplog.text
    with pytest.raises(paceline.PacelineError, match="has no decoder"):
        paceline.train(config, out=tmp_path / "other", overrides={"heads.title.decoder": "pretrained"})


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"heads.title.hidden": 8}, "no effect"), ({"inputs.body.encoder.tune": "none"}, "nothing to learn")],
)
def test_a_setting_without_effect_is_refused(setting, message, tmp_path):
    overrides = {"heads.title.decoder": "pretrained"} | setting
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.train(tiny_models.titles_config(tmp_path), out=tmp_path / "run", overrides=overrides)


@pytest.mark.parametrize(("surprises", "chosen"), [([0.9, 1.0, 1.0, 1.1], 1), ([0.01, 1.0, 1.0, 1.1], 0)])
def test_the_beam_that_others_agree_with_wins_unless_the_model_is_sure(layout, surprises, chosen):
    codec = layout.heads["title"]
    beams = codec._tokenized(["name change", "card declined", "card help", "refund declined"])
    assert (
        codec.select_consensus_beam(Ragged.from_lists(beams).padded(np.arange(4)) + 1, np.array(surprises))
        == chosen
    )
