"""The spans head, from the file to the served export."""

import csv
import itertools
import json
import subprocess
import sys

import numpy as np
import pandas
import pyarrow.parquet
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval.metrics import classification_report
from seqeval.scheme import IOB2

import paceline
from paceline.config.data import Data
from paceline.data.cells import arrow
from paceline.data.cells.spans import parse_spans, token_offsets
from paceline.engine.state import Progress
from paceline.metrics.calibration import fit_platt_scaling
from paceline.rows.columns.heads import crf
from paceline.rows.columns.inputs.tokens import TokenFeatures, _hash_features
from paceline.rows.columns.row_chunk import Cells, ReadContext
from tests import samples
from tests.report.browser import chromium
from tests.serving.shipped import SCRIPT, exported, serving, spans_run
from tests.serving.test_page import trying

NEW = samples.requests(60, seed=1)
TEXTS = [row["text"] for row in NEW]


@pytest.fixture(scope="module")
def run():
    return spans_run()


@pytest.fixture(scope="module")
def model(run):
    return paceline.load(run)


@pytest.fixture(scope="module")
def export(run):
    return exported(run)


def places(spans):
    return [(span["start"], span["end"], span["label"]) for span in spans]


def share_right(predicted):
    return np.mean(
        [
            places(guess["entities_predicted"]) == places(row["entities"])
            for guess, row in zip(predicted, NEW, strict=True)
        ]
    )


def test_it_finds_new_names_beside_an_intent_and_a_field(model):
    predicted = model.predict(TEXTS)
    assert share_right(predicted) > 0.9
    assert [row["intent_predicted"] for row in predicted] == [row["intent"] for row in NEW]
    assert [row["order_text"] for row in predicted] == [row["order"] for row in NEW]
    assert [len(row["order_predicted"]) for row in predicted] == [bool(row["order"]) for row in NEW]


def test_spans_alone_read_only_their_text(tmp_path):
    rows = [row | {"note": "a much longer text " * 9 + row["text"]} for row in samples.requests(40)]
    paceline.train(pandas.DataFrame(rows), target="entities", out=tmp_path, overrides={"train.steps": 1})
    assert paceline.load(tmp_path).predict([{"text": ""}])[0]["entities_predicted"] == []


def test_tagged_tokens_train_when_they_are_named_as_the_input(tmp_path):
    rows = [{"tokens": ["to", f"x{i}", "now"], "ner_tags": ["O", "B-city", "O"]} for i in range(10)]
    run = paceline.train(
        rows, target="ner_tags", inputs="tokens", out=tmp_path, overrides={"train.steps": 30}
    )
    (row,) = run.model.predict([{"tokens": ["to", "x77", "now"]}])
    assert places(row["ner_tags_predicted"]) == [(3, 6, "city")]


def test_another_head_is_explained_by_changing_the_spans_text(tmp_path):
    rows = [row | {"size": i % 5} for i, row in enumerate(samples.requests(60))]
    config = samples.spans_config(samples.write_jsonl(tmp_path / "a.jsonl", rows), steps=2)
    config["inputs"]["size"] = {"type": "number"}
    paceline.train(config, out=tmp_path / "run")
    importance = json.loads((tmp_path / "run" / "analysis.json").read_text())["importance"]
    assert importance["intent"]["importance"].keys() == {"text", "size"}


@pytest.mark.parametrize("keeps", [False, True])
def test_a_warm_start_keeps_each_shared_labels_weights(run, tmp_path, keeps):
    rows = [row | {"entities": [row["entities"][0] | {"label": "person"}]} for row in NEW]
    settings = {
        "start_from.run": str(run),
        "start_from.keep_classes": keeps,
        "data.valid": 0,
        "train.steps": 1,
    }
    predicted = paceline.train(rows, target="entities", out=tmp_path, overrides=settings).model.predict(TEXTS)
    labels = [span["label"] for row in predicted for span in row["entities_predicted"]]
    assert labels.count("person") > 0.9 * len(NEW) and ("city" in labels) == keeps


def test_the_best_checkpoint_is_chosen_by_every_spans_head(run):
    assert "metric: mean_f1" in (run / "config.yaml").read_text()
    valid = json.loads((run / "result.json").read_text())["valid"]
    assert valid["mean_f1"] == pytest.approx(
        np.mean([valid["heads"][h]["f1"] for h in ("entities", "order")])
    )


def test_the_loss_breaks_a_tie_between_checkpoints():
    progress = Progress([4])
    scores = [
        {"f1": 1.0, "loss": 2.0},
        {"f1": 1.0, "loss": 1.0},
        {"f1": 1.0, "loss": 1.0},
        {"f1": 0.9, "loss": 0.1},
    ]
    assert [progress.count_validation(score, "f1", "max") for score in scores] == [True, True, False, False]


def test_only_the_start_of_a_line_is_noted_of_the_white_space():
    def features(text):
        cells = Cells("text", arrow.strings([text]), ReadContext(Data(train="")))
        words, tokens = TokenFeatures(np.empty(0), np.empty(0), "words", 8)._tokenize(cells)
        return _hash_features(words)[tokens.values]

    assert np.array_equal(features("\nAda , Bo"), features("Ada,\tBo"))
    assert (features("Ada,\r\n\n Bo") != features("Ada, Bo")).sum(1).tolist() == [0, 0, 1]


def test_invisible_characters_at_a_spans_ends_are_dropped():
    text = "to \u200bOslo\ufeff now"
    assert parse_spans('[[2, 10, "city"]]', text, token_offsets(text)) == [(4, 8, "city")]


def test_a_value_in_the_text_is_a_field_unless_it_is_one_of_a_few_classes(run):
    heads = paceline.load(run)._trained.config.heads
    assert (heads["intent"].type, heads["order"].type, heads["order"].field) == ("category", "spans", True)


@settings(max_examples=40, deadline=None)
@given(
    st.lists(
        st.text()
        | st.text(" \t\n\r\xa0\u2003\u3000\u200b\u200d\u0301\ufe0f👩🏽🇩🇪北京ก้e,")
        | st.sampled_from(TEXTS)
    )
)
def test_offsets_index_the_users_own_string(export, pieces):
    text = "".join(pieces)
    every_span = paceline.load(export, overrides={"heads.entities.threshold": 0})
    spans = every_span.predict([text])[0]["entities_predicted"]
    assert all(
        text[span["start"] : span["end"]] == span["text"] == span["text"].strip() != "" for span in spans
    )
    assert all(first["end"] <= second["start"] for first, second in itertools.pairwise(spans))
    assert not any(text[span["end"] : span["end"] + 1] in ("\u0301", "\ufe0f") for span in spans)


def test_a_long_document_is_read_to_its_end_whatever_is_batched_with_it(model, export):
    document = "\n".join(TEXTS)
    alone = model.predict([document])[0]["entities_predicted"]
    names = {row["text"][span["start"] : span["end"]] for row in NEW for span in row["entities"]}
    assert (
        sum(span["text"] in names for span in alone) > len(NEW)  # half, from a model of single sentences
        and alone[-1]["end"] > len(document) - 20
    )
    together = paceline.load(export).predict([TEXTS[0], document, document[:200], ""])
    assert places(together[1]["entities_predicted"]) == places(alone)


def test_scores_equal_seqevals_strict_mode(run, model, tmp_path, command):
    rows = [row | {"entities": row["entities"][: i % 3]} for i, row in enumerate(NEW)]
    rows[0]["entities"] = [NEW[0]["entities"][0] | {"label": "unseen"}]
    rows[1]["entities"] = [(person := NEW[1]["entities"][0]) | {"end": person["start"] + 6}]
    file = samples.write_jsonl(tmp_path / "new.jsonl", rows)
    scores = json.loads(command("evaluate", run, file, "--json", "--errors", tmp_path / "errors.csv")[1])

    def tags(text, spans):
        starts = [start for start, _ in token_offsets(text)]
        inside = {i: "BI"[i > a] + f"-{label}" for a, b, label in places(spans) for i in range(a, b)}
        return [inside.get(start, "O") for start in starts]

    truth = [tags(row["text"], row["entities"]) for row in rows]
    found = [tags(row["text"], row["entities_predicted"]) for row in model.predict(TEXTS)]
    oracle = classification_report(
        truth, found, mode="strict", scheme=IOB2, output_dict=True, zero_division=0
    )
    head = scores["heads"]["entities"]
    assert 0.2 < head["f1"] < 0.9 and {"person", "city", "unseen"} <= head["labels"].keys()
    for label, ours in {"micro avg": head, **head["labels"]}.items():
        theirs = [oracle[label][name] for name in ("precision", "recall", "f1-score")]
        assert [ours["precision"], ours["recall"], ours["f1"]] == pytest.approx(theirs)
    errors = [row for row in csv.DictReader((tmp_path / "errors.csv").open()) if row["head"] == "entities"]
    assert len(errors) == sum(a != b for a, b in zip(truth, found, strict=True))
    assert json.loads(errors[0]["predicted"])[0]["text"] in errors[0]["text"]


@pytest.mark.parametrize("library", [np, torch])
def test_the_crf_agrees_with_listing_every_sequence(library):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(9), (5, 2))
    is_real = np.arange(5)[:, None] < [5, 3]
    results = crf.forward_backward(library.asarray(probabilities), library.asarray(is_real), library)
    marginals, log_partition = map(np.asarray, results[1:])

    def segmentations(start, length):
        yield from segmentations(start + 1, length) if start < length else [[]]
        for last, label in itertools.product(range(start, length), range(2)):
            yield from ([(start, last, label), *rest] for rest in segmentations(last + 1, length))

    candidates = crf.find_candidates(marginals)
    for row, length in enumerate((5, 3)):
        every = list(segmentations(0, length))
        weights = np.array(
            [probabilities[range(length), row, crf.to_tags(s, length, 2)].prod() for s in every]
        )
        assert log_partition[row] == pytest.approx(np.log(weights.sum()))
        exact = {span: weights @ [span in s for s in every] / weights.sum() for s in every for span in s[:1]}
        likely = {span: p for span, p in exact.items() if p > crf.MIN_PROBABILITY}
        assert {tuple(span): p for p, at, *span in candidates if at == row} == pytest.approx(likely)


def test_platt_scaling_recovers_the_true_line():
    random = np.random.default_rng(0)
    logits = random.normal(0, 4, 20_000)
    truth = random.random(len(logits)) < 1 / (1 + np.exp(-(logits / 2 + 1.5)))
    assert fit_platt_scaling(logits, truth, np.ones(len(logits))) == pytest.approx((2, 1.5), rel=0.05)


def test_files_and_frames_hold_the_same_spans(run, model, tmp_path, command):
    file, wanted = samples.write_jsonl(tmp_path / "new.jsonl", NEW), model.predict(TEXTS)
    for name in ("out.csv", "out.parquet"):
        assert command("predict", run, file, "-o", tmp_path / name)[0] == 0
    for column in (
        map(json.loads, pandas.read_csv(tmp_path / "out.csv")["entities_predicted"]),
        pyarrow.parquet.read_table(tmp_path / "out.parquet")["entities_predicted"].to_pylist(),
        model.predict(pandas.DataFrame(NEW), as_frame=True)["entities_predicted"],
    ):
        assert list(map(places, column)) == [places(row["entities_predicted"]) for row in wanted]
    assert not any(row["entities_predicted"] for row in model.predict(TEXTS, min_confidence=1))


def test_a_stopped_run_resumes_exactly_and_compare_pairs_the_f1(run, tmp_path, stop_at, command):
    config = samples.spans_config(run.parent / "requests.jsonl", steps=6)
    whole = paceline.train(config, out=tmp_path / "whole")
    with stop_at(3), pytest.raises(KeyboardInterrupt):
        paceline.train(config, out=tmp_path / "stopped")
    assert paceline.train(config, out=tmp_path / "stopped").final_weights_sha256 == whole.final_weights_sha256
    file = samples.write_jsonl(tmp_path / "new.jsonl", NEW)
    compared = json.loads(command("compare", tmp_path / "whole", run, "--on", file, "--json")[1])
    scores = [
        paceline.load(path).evaluate(file)["heads"]["entities"]["f1"] for path in (tmp_path / "whole", run)
    ]
    (gap,) = [entry for entry in compared["tests"] if entry["head"] == "entities"]
    assert (
        gap["measure"] == "F1"
        and gap["gap"] == pytest.approx(scores[1] - scores[0])
        and gap["interval"][0] > 0
    )


def test_the_export_needs_no_torch_and_spells_out_no_name(run, model, export):
    blocked = "import sys; sys.modules.update(torch=None, scipy=None, lightgbm=None); import json, paceline"
    program = f"{blocked}; print(json.dumps(paceline.load(sys.argv[1]).predict(sys.argv[2:])))"
    output = subprocess.run([sys.executable, "-c", program, export, *TEXTS], capture_output=True, check=True)
    for ours, theirs in zip(json.loads(output.stdout), model.predict(TEXTS), strict=True):
        assert places(ours["entities_predicted"]) == places(theirs["entities_predicted"])
    content = b"".join(path.read_bytes() for path in export.rglob("*") if path.is_file()).lower()
    assert not any(row["order"].lower().encode() in content for row in samples.requests(200) if row["order"])


def test_a_pretrained_encoder_is_tuned_in_windows_and_exported(run, tmp_path):
    encoder = {"name": str(samples.write_bert(tmp_path / "bert")), "max_tokens": 40}
    paceline.train(
        samples.spans_config(run.parent / "requests.jsonl", encoder, steps=60), out=tmp_path / "run"
    )
    tuned, texts = paceline.load(tmp_path / "run"), [*TEXTS, " ".join(TEXTS * 2)]
    predicted = tuned.predict(texts)
    assert share_right(predicted[:-1]) > 0.7
    for ours, theirs in zip(paceline.load(exported(tmp_path / "run")).predict(texts), predicted, strict=True):
        assert places(ours["entities_predicted"]) == places(theirs["entities_predicted"])


def test_the_pages_highlight_spans_and_keep_text_as_text(run, model, export):
    text, report = f"🎉🎉 {SCRIPT} {TEXTS[0]}", (run / "report.html").read_text()
    assert '<mark class="wrong">' in report and "&lt;script&gt;" in report and SCRIPT not in report
    spans = model.predict([text])[0]["entities_predicted"]
    with serving(paceline.load(export)) as client:
        reply = client.post("/predict", json={"rows": [{"text": text}]}).json()
        assert places(reply["predictions"][0]["entities_predicted"]) == places(spans) != []
    with chromium() as browser, trying(browser, export) as page:
        page.type(text=text)
        page.click()
        card = "document.querySelector('#answer .prose')"
        marked = browser.evaluate(f"[...{card}.querySelectorAll('mark')].map(mark => mark.firstChild.data)")
        browser.evaluate(f"{card}.querySelectorAll('small').forEach(label => label.remove())")
        assert marked == [span["text"] for span in spans] and browser.evaluate(f"{card}.textContent") == text


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[5, 99, "x"]], "out of range for a text of 14 characters. Correct its offsets"),
        ([[0, 9, "x"], [5, 14, "y"]], 'overlaps the span "Kalo Mizu" from 5 to 14. Remove one'),
        ([[5, 7, "x"]], r'"Ka" from 5 to 7, which cuts a word.*heads\.entities\.tokens=characters'),
        ([{"start": 5, "end": 9, "labels": ["x"], "text": "Mizu"}], 'whose own text is "Mizu"'),
        ([{"begin": 5}], "which is not a span. Write it as"),
    ],
)
def test_a_bad_span_gets_its_line_and_a_remedy(tmp_path, spans, message):
    file = samples.write_jsonl(
        tmp_path / "bad.jsonl", [*NEW[:2], {"text": "ship Kalo Mizu", "entities": spans}, *NEW]
    )
    with pytest.raises(paceline.PacelineError, match=rf'bad\.jsonl:3: column "entities" .*{message}'):
        paceline.train(file, target="entities", out=tmp_path / "run")


def test_characters_are_tokens_without_spaces_and_marks_stay_attached():
    text = "去北京 (Zoe\u0308's) 👩🏽\u200d💻 서울에"
    tokens = [text[start:end] for start, end in token_offsets(text)]
    assert tokens == [*"去北京(", "Zoe\u0308", "'", "s", ")", "👩🏽\u200d💻", *"서울에"]


def test_check_counts_the_spans_of_each_label(tmp_path):
    rows = samples.requests(30)
    rows[0]["entities"], rows[1]["entities"] = [], rows[1]["entities"][:1]
    report = paceline.check(samples.write_jsonl(tmp_path / "requests.jsonl", rows), target="entities")
    assert report["columns"]["entities"]["values"] == {"person": 29, "city": 28}
