"""With tiny random models in folders, so that nothing is downloaded."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, BertModel

import paceline
from paceline.config import loading
from paceline.data.languages import detect_foreign_language
from paceline.engine.precision import processor
from paceline.nn import int8
from paceline.nn.pretrained import TextBackbone
from paceline.rows.columns.inputs import pretrained_defaults
from paceline.rows.family import FAMILY
from paceline.rows.models.network import feature_cache
from tests import samples, tiny_models

LEARNING = {"epochs": 10, "batch_size": 16, "optimizer": {"type": "adamw", "lr": 0.02}}


@pytest.fixture
def bert(tmp_path):
    return samples.write_bert(tmp_path / "bert")


@pytest.fixture
def resnet(tmp_path):
    return samples.write_resnet(tmp_path / "resnet")


def text_config(folder, bert, **encoder):
    train = samples.write_csv(folder / "tickets.csv", samples.tickets())
    config = samples.text_config(train, **LEARNING)
    return config | {"inputs": {"body": {"encoder": {"type": "pretrained", "name": str(bert), **encoder}}}}


@pytest.mark.parametrize(
    ("tune", "changed"), [("none", set()), (1, {"layer.1"}), ("all", {"embeddings", "layer.0", "layer.1"})]
)
def test_only_the_tuned_part_changes_and_the_model_needs_its_source_no_more(bert, tmp_path, tune, changed):
    paceline.train(text_config(tmp_path, bert, tune=tune), out=tmp_path / "run")
    before, after = load_file(bert / "model.safetensors"), load_file(tmp_path / "run/model/model.safetensors")
    moved = [name for name in before if not torch.equal(before[name], after[f"encoders.body.model.{name}"])]
    assert {part for part in ("embeddings", "layer.0", "layer.1") if any(part in n for n in moved)} == changed
    shutil.rmtree(bert)
    assert (
        paceline.load(tmp_path / "run").evaluate(tmp_path / "tickets.csv")["heads"]["topic"]["accuracy"] > 0.9
    )


def test_a_frozen_encoder_reads_each_row_once_over_all_runs(bert, tmp_path, monkeypatch):
    rows, forward = [], TextBackbone.forward
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        TextBackbone, "forward", lambda self, x: rows.append(len(x["words"])) or forward(self, x)
    )
    config = text_config(tmp_path, bert)
    paceline.train(config, out=tmp_path / "a")
    paceline.train(config, out=tmp_path / "b", overrides={"trunk.dropout": 0.5})
    assert sum(rows) == 120


@pytest.mark.parametrize("tune", ["none", "all"])
def test_scores_from_training_are_those_of_the_saved_image_model(resnet, tmp_path, tune):
    folder = samples.write_pictures(tmp_path / "pictures")
    config = samples.picture_config(folder, **LEARNING)
    config["data"]["test"] = folder
    config["inputs"]["image"] = {
        "size": 32,
        "encoder": {"name": str(resnet), "type": "pretrained", "tune": tune},
    }
    tested = paceline.train(config, out=tmp_path / "run").test["heads"]["label"]
    assert tested["accuracy"] == 1
    assert paceline.load(tmp_path / "run").evaluate(folder)["heads"]["label"] == pytest.approx(
        tested, abs=1e-4
    )


def test_a_model_of_the_wrong_kind_or_a_missing_one_gets_a_message(bert, tmp_path):
    config = samples.picture_config(samples.write_pictures(tmp_path / "pictures"))
    for name, message in ((bert, "does not read images"), (tmp_path / "absent", "absent")):
        config["inputs"]["image"] = {"encoder": {"type": "pretrained", "name": str(name)}}
        with pytest.raises(paceline.PacelineError, match=message):
            paceline.train(config, out=tmp_path / "run")


def settings_of(run):
    return json.loads((run.path / "model/model.json").read_text())["settings"]["inputs"]


@pytest.mark.parametrize("tune", ["none", 1])
def test_a_blend_reads_the_features_and_its_export_agrees(tmp_path, tune):
    config = tiny_models.blended_config(tmp_path, steps=20)
    config["data"] |= {"test": config["data"]["train"], "folds": 2}
    if tune != "none":
        config["inputs"]["body"]["encoder"]["tune"] = tune
        config["blend"] = {"members": ["network", "linear"]}
    run = paceline.train(config, out=tmp_path / "run")
    assert run.members["linear"]["valid"]["heads"]["topic"]["accuracy"] > 0.9
    stored = load_file(run.path / "model/model.safetensors")
    assert sum(name.endswith("word_embeddings.weight") for name in stored) == (1 if tune == "none" else 3)
    paceline.export(run, tmp_path / "export")
    for model in (run.model, paceline.load(tmp_path / "export")):
        scores = model.evaluate(config["data"]["train"])["heads"]["topic"]
        assert scores == pytest.approx(run.test["heads"]["topic"], abs=1e-3)


@pytest.mark.skipif(not processor().int8_weight_limit, reason="this CPU has no fast int8")
@pytest.mark.parametrize(
    ("kind", "precision", "noise", "rounds"),
    [
        ("int8", "auto", 0.04, True),
        ("bfloat16", "auto", 0.04, True),
        ("int8", "auto", 1e-9, False),
        ("bfloat16", "float32", 0.04, False),
    ],
)
def test_only_training_rows_are_read_in_less_precision_and_only_if_the_features_bear_it(
    kind, precision, noise, rounds, tmp_path, monkeypatch, caplog
):
    cpu = replace(processor(), bfloat16=True, **{"int8_weight_limit": 0} if kind == "bfloat16" else {})
    monkeypatch.setattr("paceline.engine.precision.processor", lambda: cpu)
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(int8, "MIN_QUANTIZED_WIDTH", 8)
    monkeypatch.setattr(feature_cache, "MIN_ROUNDED_WORK", 10)
    monkeypatch.setattr(feature_cache, "MAX_QUANTIZATION_NOISE", noise)
    config = tiny_models.blended_config(tmp_path, steps=20)
    test = config["data"]["test"] = samples.write_csv(tmp_path / "test.csv", samples.tickets(50))
    with caplog.at_level("INFO", "paceline"):
        run = paceline.train(config, out=tmp_path / "run", overrides={"machine.precision": precision})
    assert caplog.text.count(f"in {kind}") == rounds
    assert run.test["heads"]["topic"]["accuracy"] > 0.9
    assert run.model.evaluate(test)["heads"]["topic"] == pytest.approx(run.test["heads"]["topic"], abs=1e-5)


def test_a_blends_encoder_reads_rows_in_the_order_of_their_tokens(tmp_path, monkeypatch):
    lengths, forward = [], TextBackbone.forward
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        TextBackbone, "forward", lambda self, x: lengths.append((x["words"] > 0).sum(1)) or forward(self, x)
    )
    paceline.train(tiny_models.blended_config(tmp_path, steps=2), out=tmp_path / "run")
    assert len(lengths[0].unique()) > 1 and torch.equal(lengths[0], lengths[0].sort().values)


def test_two_texts_are_read_as_a_pair(tmp_path, monkeypatch):
    config = tiny_models.blended_config(tmp_path, steps=4)
    config["inputs"]["story"], config["data"]["valid"] = {"type": "text"}, 0.2
    run, read, forward = paceline.train(config, out=tmp_path / "run"), [], BertModel.forward
    assert settings_of(run)["body"]["encoder"]["pair"] == "story"
    paceline.export(run, tmp_path / "export")
    monkeypatch.setattr(
        BertModel, "forward", lambda self, **given: read.append(given) or forward(self, **given)
    )
    rows = [{"story": "card declined", "body": "please help me"}]
    assert run.model.probabilities(rows)["topic"] == pytest.approx(
        paceline.load(tmp_path / "export").probabilities(rows)["topic"], abs=1e-4
    )
    theirs = AutoTokenizer.from_pretrained(tmp_path / "bert")("card declined", "please help me")
    assert {key: tensor[0].tolist() for key, tensor in read[0].items()} == dict(theirs)
    assert run.model.predict(rows, explain=True)[0]["topic_predicted"]


@pytest.mark.parametrize(
    ("preset", "repeats", "model"),
    [("best", 1, "SENTENCE_PAIR"), ("best", 5, "ENGLISH"), ("balanced", 1, "ENGLISH")],
)
def test_a_tuned_pair_of_like_texts_gets_a_model_that_relates(tmp_path, monkeypatch, preset, repeats, model):
    for kind in ("SENTENCE_PAIR", "ENGLISH"):
        monkeypatch.setattr(pretrained_defaults, f"{kind}_MODEL", str(samples.write_bert(tmp_path / kind)))
    rows = [
        {"first": f"the parcel number {i} has not come", "second": f"where is my order {i}? " * repeats}
        | {"same": "ab"[i % 2]}
        for i in range(2100)
    ]
    stated = {"data": {"train": samples.write_csv(tmp_path / "pairs.csv", rows)}, "heads": ["same"]}
    stated |= {"inputs": {name: {"type": "text"} for name in ("first", "second")}, "pretrained": True}
    config = FAMILY.plan(FAMILY.open(loading.load(stated)), preset).config
    assert config.inputs["second"].encoder.name == str(tmp_path / model)


@pytest.mark.parametrize(
    ("mode", "pool"),
    [
        ("cls_token", lambda states: states[0]),
        ("lasttoken", lambda states: states[-1]),
        ("max_tokens", lambda states: states.amax(0)),
        ("mean_tokens", lambda states: states.mean(0)),
    ],
)
def test_a_model_is_read_with_its_own_pooling_prompt_and_length(bert, tmp_path, mode, pool):
    (bert / "1_Pooling").mkdir()
    for name, content in {
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True},
        "sentence_bert_config.json": {"max_seq_length": 6},
        "config_sentence_transformers.json": {"prompts": {"query": "now ", "Classification": "why "}},
    }.items():
        (bert / name).write_text(json.dumps(content))
    config = text_config(tmp_path, bert) | {"trunk": {"hidden": [], "members": 1}, "train": {"steps": 1}}
    texts = ["card", "please help my card is not working"]
    vectors = paceline.train(config, out=tmp_path / "run").model.embed(texts)
    model, tokenizer = BertModel.from_pretrained(bert), AutoTokenizer.from_pretrained(bert)
    for text, vector in zip(texts, vectors, strict=True):
        given = tokenizer("why " + text, truncation=True, max_length=6, return_tensors="pt")
        theirs = pool(model(**given).last_hidden_state[0]).detach()
        assert vector == pytest.approx(((theirs - theirs.mean()) / theirs.std()).numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("maker", "reads"), [("T5", "body"), ("CLIPModel", "body"), ("SiglipModel", "image")]
)
def test_the_last_blocks_of_the_tower_that_reads_are_tuned(tmp_path, maker, reads):
    folder = tmp_path / "source"
    name = tiny_models.write_t5(folder) if maker == "T5" else tiny_models.write_towers(folder, maker)
    config = text_config(tmp_path, name, tune=1)
    if reads == "image":
        pictures = {"size": {"height": 16, "width": 16}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
        (folder / "preprocessor_config.json").write_text(json.dumps(pictures))
        config = samples.picture_config(samples.write_pictures(tmp_path / "pictures"))
        config["inputs"]["image"] = {"encoder": {"name": name, "tune": 1}}
    run = paceline.train(config, out=tmp_path / "run", overrides={"train.steps": 2})
    before, after = load_file(folder / "model.safetensors"), load_file(run.path / "model/model.safetensors")
    moved = [
        key
        for key, tensor in after.items()
        if key.startswith("encoders.") and not any(tensor.equal(other) for other in before.values())
    ]
    assert moved and all("layers.1." in key or "encoder.block.1." in key for key in moved)
    if reads == "image":
        codec = json.loads((run.path / "model/columns.json").read_text())["inputs"]["image"][0]["fields"]
        assert (codec["size"], codec["means"], codec["spreads"]) == ([16, 16], [0.5] * 3, [0.25] * 3)


def test_weights_that_do_not_fit_are_refused(bert, tmp_path):
    tensors = load_file(bert / "model.safetensors")
    save_file(
        {f"other.{name}": tensor for name, tensor in tensors.items()},
        bert / "model.safetensors",
        {"format": "pt"},
    )
    with pytest.raises(paceline.PacelineError, match="random tensors"):
        paceline.train(text_config(tmp_path, bert), out=tmp_path / "run")


def test_a_models_own_code_is_never_run(bert, tmp_path):
    (bert / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((bert / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (bert / "config.json").write_text(json.dumps(config))
    with pytest.raises(paceline.PacelineError, match="own code is never run"):
        paceline.train(text_config(tmp_path, bert), out=tmp_path / "run")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "setting", [{"rate": 0.5}, {"blended": True}, {"revision": "main"}, {"pair": "nothing"}]
)
def test_a_setting_without_effect_is_refused(bert, tmp_path, setting):
    with pytest.raises(paceline.PacelineError, match=r"no effect|not another text"):
        paceline.train(text_config(tmp_path, bert, **setting), out=tmp_path / "run")


def test_a_table_of_numbers_has_no_use_for_a_pretrained_model(tmp_path):
    with pytest.raises(paceline.PacelineError, match="no input is one"):
        paceline.train(
            samples.tickets(), target="team", inputs=["size", "plan"], pretrained=True, out=tmp_path
        )


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (
            ["wake me up at five", "play jazz", "what is the weather in zürich", "email josé about the café"],
            None,
        ),
        (["makanannya enak sekali dan harganya murah", "saya tidak suka dengan pelayanan di sini"], "id ms"),
        (["Das Essen war sehr gut und der Preis ist in Ordnung"], "de"),
    ],
)
def test_the_language_is_told_by_words_and_not_by_letters(texts, language):
    assert str(detect_foreign_language(texts * 20)) in str(language).split()
