"""What a pretrained encoder is given: its own token ids, in batches of bounded size."""

import io
import json
import random

import numpy as np
import onnxruntime
import pytest
import tokenizers
from transformers import AutoTokenizer, BertModel

import paceline
from paceline.config import loading
from paceline.data.languages import detect_foreign_language
from paceline.data.subwords import SubwordTokenizer, truncate_pair
from paceline.nn import pretrained as backbones
from paceline.rows.columns.inputs import pretrained as codecs
from paceline.rows.family import FAMILY
from tests import samples, tiny_models


def config_for(folder, name, rows=None, **encoder):
    train = samples.write_csv(folder / "tickets.csv", rows or samples.tickets(60))
    inputs = {"body": {"type": "text", "encoder": {"type": "pretrained", "name": str(name), **encoder}}}
    return samples.QUIET | {"data": {"train": train, "valid": 0.2}, "inputs": inputs, "heads": ["topic"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds a model whose config has an infinity, a run on that model, and the run's export."""
    folder = tmp_path_factory.mktemp("encoder")
    file = samples.write_bert(folder / "bert") / "config.json"
    infinite = {"limit": [0.0, {"__float__": "Infinity"}]}
    file.write_text(json.dumps(json.loads(file.read_text()) | infinite))
    config = config_for(folder, folder / "bert") | {"train": {"steps": 30}}
    paceline.export(paceline.train(config, out=folder / "run"), folder / "export")
    return folder


def test_the_graph_takes_what_the_models_own_tokenizer_gives(folder):
    texts = [row["body"] for row in samples.tickets(20)]
    given = AutoTokenizer.from_pretrained(folder / "bert")(texts, padding=True, return_tensors="np")
    session = onnxruntime.InferenceSession(folder / "export/model.onnx")
    feed = {f"body/{name}": given[name] for name in ("input_ids", "attention_mask")}
    (logits,) = session.run(["topic/scores"], feed)
    expected = paceline.load(folder / "run").probabilities(texts)["topic"]
    assert logits.argmax(1).tolist() == np.argmax(expected, 1).tolist() and len(set(logits.argmax(1))) > 1


@pytest.mark.parametrize("source", ["run", "export"])
def test_long_texts_are_read_a_few_at_a_time_with_the_same_result(folder, source, monkeypatch):
    texts, shapes = ["card " * words for words in (1, 2, 3, 5, 8, 20, 30, 40, 90)], []
    model = paceline.load(folder / source)
    whole = model.probabilities(texts)["topic"]
    forward, run = BertModel.forward, onnxruntime.InferenceSession.run

    def in_torch(self, **given):
        shapes.append(given["input_ids"].shape)
        assert self.config.limit == [0.0, float("inf")]
        return forward(self, **given)

    def in_onnx(self, names, feed):
        shapes.append(feed["body/input_ids"].shape)
        return run(self, names, feed)

    monkeypatch.setattr(BertModel, "forward", in_torch)
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", in_onnx)
    for module in (backbones, codecs):
        monkeypatch.setattr(module, "BATCH_TOKENS", 200)
    assert model.probabilities(texts)["topic"] == pytest.approx(whole, abs=1e-5)
    assert list(map(tuple, shapes)) == [(2, 4), (2, 7), (2, 22), (2, 42), (1, 92)]


@pytest.mark.parametrize(("tune", "tokens", "slices"), [("none", 8192, 1), ("all", 512, 2)])
def test_a_long_encoder_is_tuned_on_shorter_texts_and_in_slices(tmp_path, tune, tokens, slices):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "max_position_embeddings": 8192}))
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 8192}))
    rows = [row | {"body": row["body"] * 40} for row in samples.tickets(60)]
    stated = config_for(tmp_path, tmp_path, rows, tune=tune) | {"train": {"batch_size": 32}}
    config = FAMILY.plan(FAMILY.open(loading.load(stated)), "balanced").config
    assert (config.inputs["body"].encoder.max_tokens, config.train.accumulate) == (tokens, slices)


@pytest.mark.parametrize("limit", [8, 9])
def test_a_pair_is_cut_and_framed_as_the_tokenizer_itself_does(folder, limit):
    content = (folder / "bert/tokenizer.json").read_text()
    ours, theirs = SubwordTokenizer(content), tokenizers.Tokenizer.from_str(content)
    theirs.enable_truncation(limit)
    before, between, after = ours.template(is_pair=True)
    texts = [" ".join(tiny_models.WORDS[words : 2 * words]) for words in range(9)]
    for pair in ((first, second) for first in texts for second in texts):
        first, second = truncate_pair(*ours.encode(list(pair)), limit - 3)
        assert before + first + between + second + after == theirs.encode(*pair).ids


def test_a_model_with_only_a_sentencepiece_vocabulary_trains(tmp_path):
    import sentencepiece

    vocabulary, texts = io.BytesIO(), [row["body"] for row in samples.tickets(60)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=vocabulary,
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
        num_threads=1,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    name = tiny_models.save(tmp_path / "t5", "T5Model", vocab_size=160, **sizes)
    (tmp_path / "t5/spiece.model").write_bytes(vocabulary.getvalue())
    run = paceline.train(config_for(tmp_path, name) | {"train": {"steps": 1}}, out=tmp_path / "run")
    stored = json.loads((run.path / "model/columns.json").read_text())["inputs"]["body"][0]["fields"]
    expected = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.getvalue()).encode(texts[:5])
    assert SubwordTokenizer(stored["tokenizer"]).encode(texts[:5]) == expected


def test_numbers_and_identifiers_are_no_foreign_language():
    draw = random.Random(0)
    codes = [f"{draw.getrandbits(128):032x} {draw.random()}" for _ in range(100)]
    assert detect_foreign_language(codes + ["Please help, my card was declined at the shop."] * 100) is None
    assert (
        detect_foreign_language(codes + ["Das Essen war sehr gut und der Preis ist in Ordnung."] * 40) == "de"
    )
