import json
import os
import subprocess
import sys
import warnings

import numpy as np
import onnxruntime
import pytest
import torch

import paceline
from paceline.workflows import export, export_process, quantize
from tests import samples
from tests.serving.shipped import (
    HOME,
    assert_same_rows,
    export_here,
    exported,
    language_run,
    picture_run,
    serving,
)


class Branching(torch.nn.Module):
    """A trace records only the side of the branch that it took."""

    def __init__(self, words):
        super().__init__()
        self.table = torch.nn.Embedding(words, 4)

    def forward(self, ids):
        vectors = self.table(ids).mean(1)
        return vectors if ids.shape[1] > 2 else -vectors


def awkward_tickets():
    rows = samples.tickets(300, seed=1)
    rows[0] |= {"body": "", "story": "", "size": None, "plan": None, "opened": None, "point": None}
    rows[1] |= {"body": "unheard of " * 200, "story": "Card. " * 70, "plan": "new"}
    return rows


def test_export_predicts_what_its_run_does_for_every_input_and_head(ticket_run):
    run, export, rows = paceline.load(ticket_run), paceline.load(exported(ticket_run)), awkward_tickets()
    assert_same_rows(export.predict(rows, top_k=2), run.predict(rows, top_k=2))
    for alone in rows[:3]:
        assert_same_rows(export.predict([alone], explain=True), run.predict([alone], explain=True))


def test_an_export_and_its_server_lean_between_the_views_as_the_run_does(ticket_run):
    run, export, rows = paceline.load(ticket_run), paceline.load(exported(ticket_run)), samples.tickets(20, 4)
    assert export._trained.saved.fitted == run._trained.saved.fitted
    hours = []
    for lean in (-0.7, 0.7):
        for model in (run, export):
            model._trained.postprocessor.calibration.leans.update(
                dict.fromkeys(["topic", "team", "tags", "hours"], lean)
            )
        wanted = run.predict(rows)
        with serving(export) as client:
            assert_same_rows(client.post("/predict", json={"rows": rows}).json()["predictions"], wanted)
        hours.append([row["hours_predicted"] for row in wanted])
    assert hours[0] != pytest.approx(hours[1], abs=1e-3)


def test_export_scores_what_its_run_does(ticket_run):
    rows = samples.tickets(50, seed=2)
    wanted, given = (paceline.load(folder).evaluate(rows) for folder in (ticket_run, exported(ticket_run)))
    assert_same_rows(given["heads"].values(), wanted["heads"].values())


def test_export_of_pictures_predicts_what_its_run_does():
    run, export = paceline.load(picture_run()), paceline.load(exported(picture_run()))
    assert_same_rows(export.predict(HOME / "pictures"), run.predict(HOME / "pictures"))


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_language_export_scores_and_writes_what_its_run_does(kind):
    run, export = paceline.load(language_run(kind)), paceline.load(exported(language_run(kind)))
    text, lines = "the cat sees a zebra\nmy bird", ["the cat", "a dog likes the ball", ""]
    assert_same_rows([export.evaluate(HOME / "corpus.txt")], [run.evaluate(HOME / "corpus.txt")])
    assert_same_rows(export.predict(text), run.predict(text))
    assert export.generate("the", tokens=20, seed=1) == run.generate("the", tokens=20, seed=1)
    assert export._trained.line_scores(lines)["perplexity"] == pytest.approx(
        run._trained.line_scores(lines)["perplexity"], 1e-4
    )


def test_language_graph_carries_its_state_in_plain_onnx_runtime():
    session = onnxruntime.InferenceSession(exported(language_run()) / "model.onnx")
    tokens, names = np.random.default_rng(0).integers(0, 10, (4, 6)), ["state_0_h", "state_0_c"]
    state = {name: np.zeros((4, 16), np.float32) for name in names}
    whole = session.run(["log_probabilities"], {"tokens": tokens, **state})[0]
    for step in range(6):
        outputs = ["log_probabilities", *(f"next_{name}" for name in names)]
        one, *ends = session.run(outputs, {"tokens": tokens[:, step : step + 1], **state})
        state = dict(zip(names, ends, strict=True))
        np.testing.assert_allclose(one[:, 0], whole[:, step], atol=1e-5)


def test_pretrained_encoders_and_a_resnet_export(tmp_path):
    import transformers

    words = samples.write_tokenizer(tmp_path / "text", samples.FILLER)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    text = transformers.BertConfig(vocab_size=words, max_position_embeddings=16, **sizes)
    image = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])
    for name, config in {"text": text, "image": image}.items():
        transformers.AutoModel.from_config(config).save_pretrained(tmp_path / name)
    samples.write_pictures(tmp_path / "pictures")
    paths = map(str, sorted(tmp_path.glob("pictures/*/*")))
    rows = [row | {"photo": path, "scan": path} for row, path in zip(samples.tickets(36), paths, strict=True)]
    encoders = {
        "body": {"type": "pretrained", "name": str(tmp_path / "text"), "max_tokens": 16},
        "photo": {"type": "pretrained", "name": str(tmp_path / "image")},
        "scan": {"type": "resnet", "channels": [4]},
    }
    inputs = {name: {"type": "image", "size": 16, "encoder": encoder} for name, encoder in encoders.items()}
    inputs["body"] = {"type": "text", "encoder": encoders["body"]}
    config = samples.text_config(samples.write_csv(tmp_path / "train.csv", rows)) | {"inputs": inputs}
    paceline.train(config, out=tmp_path / "run")
    export = paceline.load(export_here(tmp_path / "run", tmp_path / "export"))
    assert_same_rows(export.predict(rows), paceline.load(tmp_path / "run").predict(rows))


def test_the_command_exports_and_predicting_imports_neither_torch_nor_pandas(ticket_run, tmp_path, command):
    code, out, _ = command("export", ticket_run, "-o", tmp_path / "export", "--json")
    assert code == 0
    assert json.loads(out)["inputs"]["story/sentences"] == ["rows", "story_sentences", "story_words"]
    assert not (tmp_path / "export" / "model.safetensors").exists()
    program = (
        "import sys, paceline; from paceline.cli.main import run\n"
        "rows, language, file, out = sys.argv[1:]\n"
        "assert run(['predict', rows, file, '-o', out]) == run(['evaluate', rows, file]) == 0\n"
        f"assert paceline.load(rows).predict({samples.tickets(2)}) and paceline.load(language).generate()\n"
        "assert not {'torch', 'pandas'} & set(sys.modules)"
    )
    files = [samples.write_csv(tmp_path / "rows.csv", samples.tickets(9)), tmp_path / "out.csv"]
    subprocess.run(
        [sys.executable, "-c", program, tmp_path / "export", exported(language_run()), *files], check=True
    )


def test_beam_search_and_the_neural_cache_are_refused_by_name(ticket_run, tmp_path, command):
    code, _, said = command("export", ticket_run, "-o", tmp_path / "export", "heads.title.beams=3")
    assert code == 2 and "beam search" in said and "heads.title.beams=1" in said
    assert not (tmp_path / "export").exists()
    with pytest.raises(paceline.PacelineError, match="beam search"):
        paceline.load(exported(ticket_run), overrides=["heads.title.beams=3"])
    code, _, said = command("evaluate", exported(language_run()), HOME / "corpus.txt", "--cache", 100)
    assert code == 2 and "neural cache" in said


def test_a_graph_that_is_wrong_at_other_shapes_is_not_written(tmp_path):
    config = samples.text_config(samples.write_csv(tmp_path / "train.csv", samples.tickets(40)), epochs=1)
    config["inputs"] = {
        "body": {"type": "text", "encoder": {"type": "tests.workflows.test_export:Branching"}}
    }
    paceline.train(config, out=tmp_path / "run")
    with pytest.raises(paceline.PacelineError, match="--trust-code"):
        export_here(tmp_path / "run", tmp_path / "export")
    with pytest.raises(
        paceline.PacelineError, match=r'another "topic/scores" than torch for 1 row of length 1'
    ):
        export_here(tmp_path / "run", tmp_path / "export", trust_code=True)
    assert not (tmp_path / "export").exists()


def test_only_an_earlier_export_is_overwritten(tmp_path, command):
    run = picture_run()
    (tmp_path / "notes.txt").write_text("mine")
    for taken in (run, run / "model", tmp_path, tmp_path / "notes.txt"):
        before = {path: path.stat().st_mtime_ns for path in taken.rglob("*")}
        code, _, said = command("export", run, "-o", taken)
        assert code == 2 and "with -o" in said
        assert {path: path.stat().st_mtime_ns for path in taken.rglob("*")} == before
    export_here(language_run(), export_here(run, tmp_path / "export"))
    assert set(os.listdir(tmp_path / "export")) == set(os.listdir(exported(language_run())))
    assert paceline.load(tmp_path / "export").generate(tokens=3)
    assert "an export already" in command("export", tmp_path / "export", "-o", tmp_path / "again")[2]


def test_a_quantized_export_is_smaller_and_as_accurate_and_both_embed(tmp_path, command, monkeypatch):
    data = samples.write_csv(tmp_path / "train.csv", rows := samples.tickets(200))
    config = samples.text_config(data, epochs=4)
    config["inputs"]["body"]["encoder"] |= {"embedding": 96, "hidden": 96}
    run = paceline.train(config, out=tmp_path / "run")
    plain = paceline.load(export_here(run.path, tmp_path / "plain"))
    np.testing.assert_allclose(plain.embed(rows), run.model.embed(rows), atol=1e-4)
    monkeypatch.setattr(export, "_traced", export_process.convert)
    monkeypatch.setattr(quantize, "TIMED_SECONDS", 0)
    with warnings.catch_warnings(action="ignore"):
        result = json.loads(command("export", run.path, "-o", tmp_path / "small", "--quantize", "--json")[1])
    change, small = result["quantized"], paceline.load(tmp_path / "small")
    assert change["bytes"][1] == result["bytes"] < 0.5 * change["bytes"][0]
    before, after = change["scores"]["topic/accuracy"]
    assert before == run.valid["heads"]["topic"]["accuracy"] and after == pytest.approx(before, abs=0.03)
    assert change["scored_on"] == f"{run.valid['rows']} validation rows"
    assert 0 < np.abs(small.embed(rows) - plain.embed(rows)).mean() < 0.05 * np.abs(plain.embed(rows)).mean()
    assert result["model_id"] == small._trained.saved.model_id() != plain._trained.saved.model_id()
