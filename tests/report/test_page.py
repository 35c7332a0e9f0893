import html
import json
import re
import shlex
import shutil

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import calibration, metrics

import paceline
from paceline import storage
from paceline.report import charts, heads
from paceline.rows.columns.heads.multilabel import label_bins
from paceline.run.record import read_record
from paceline.workflows import report as reporting
from tests import samples
from tests.report.browser import chromium
from tests.serving.shipped import SCRIPT, dated_run, hostile_run, language_run, picture_run, rare_class_run


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def test_each_run_ends_with_a_report_that_has_its_sections(ticket_run):
    for run, titles in {
        ticket_run: ["Calibration", "coverage", "Confusion", "Residuals", "Generated text", "Attention"],
        picture_run(): ["Precision Recall"],
        language_run(): [
            "Perplexity",
            "each token by its frequency",
            "Samples",
            "Surprisal",
            "Bits per byte",
            "nats per token",
        ],
    }.items():
        shown = words((run / "report.html").read_text())
        for title in [*titles, "95% interval", "Learning curves", "Where the time went", "batch_size"]:
            assert title in shown


def test_it_opens_with_the_score_the_baseline_the_validation_and_the_threshold(command):
    run = rare_class_run()
    page, scores = (run / "report.html").read_text(), json.loads((run / "result.json").read_text())["valid"]
    opening, scores = words(page[: page.index("<nav")]), scores["heads"]["fraud"]
    pattern = r'How good is it\? ROC AUC for fraud is (\S+) .* finds (\S+)% of the .* "yes", and (\S+)% of'
    auc, recall, precision = map(float, re.search(pattern, opening).groups())
    wanted = [scores[name] for name in ("roc_auc", "recall", "precision")]
    assert [auc, recall / 100, precision / 100] == pytest.approx(wanted, abs=0.005)
    for answer in (
        "scores 0.50",
        "The model is clearly better than the baseline",
        "By 5-fold cross-validation: each of 900 rows",
        f'is "yes". It is predicted from a probability of {scores["threshold"]:.3g} (from the rule cost=5)',
        "What to do next",
    ):
        assert answer in opening
    cards = re.findall(r"</b> · (.*?)</p>", page)
    assert (cards[0], cards[-1]) == ("ROC AUC", "Accuracy")
    assert not re.search(r"Learning|Steps|\bheads?\b(?![.:])", words(page[: page.index('id="run"')]))
    *verb, _, _, setting = shlex.split(html.unescape(re.search(r"<pre>(paceline export .*?)</pre>", page)[1]))
    assert verb[:2] == ["paceline", "export"] and setting.startswith("heads.fraud.threshold=recall>=")
    assert command("evaluate", verb[2], run.parent / "claims.csv", setting)[0] == 0


def test_a_run_split_by_time_has_its_dates_its_error_by_period_and_its_worst_row():
    run = dated_run()
    shown = words((run / "report.html").read_text())
    assert "On the latest rows by day: 1,600 rows from 2023-11-17 to 2024-02-04" in shown
    assert "of 1,600 rows, with the 50 largest errors" in shown and "Scores by period" in shown
    analysis = json.loads((run / "analysis.json").read_text())
    errors = {
        start: next(line["value"] for line in period["headlines"] if line["metric"] == "rmse")
        for start, period in analysis["periods"].items()
    }
    sizes = [period["rows"] for period in analysis["periods"].values()]
    overall = np.average(np.square(list(errors.values())), weights=sizes) ** 0.5
    assert overall == pytest.approx(analysis["run"]["valid"]["heads"]["units"]["rmse"], rel=1e-4)
    assert max(errors, key=errors.get) == max(start for start in errors if start <= "2023-12-17")
    # The row of 900 units is under-predicted, so its residual is positive in both charts.
    _, residuals, histogram = filter(
        None, heads.head_view("units", analysis, read_record(str(run)).settings, "run")["charts"]
    )
    assert {"600", "0"} <= {label for _, label in residuals.y_ticks} & {
        label for _, label in histogram.x_ticks
    }


def test_the_figures_agree_with_scikit_learn_and_scipy(tmp_path):
    train = samples.write_csv(tmp_path / "train.csv", samples.tickets(80))
    config = samples.text_config(train, epochs=3, optimizer={"type": "adamw", "lr": 0.03})
    noisy = [row if i % 7 else row | {"topic": "card"} for i, row in enumerate(samples.tickets(100, seed=1))]
    config["data"]["test"] = samples.write_csv(tmp_path / "test.csv", samples.unrelated(noisy))
    paceline.train(config, out=tmp_path / "run")
    rows = paceline.load(tmp_path / "run").predict(tmp_path / "test.csv")
    truth, chosen = ([row[name] for row in rows] for name in ("topic", "topic_predicted"))
    shown = words((tmp_path / "run" / "report.html").read_text())
    hits = int(metrics.accuracy_score(truth, chosen, normalize=False))
    low, high = stats.binomtest(hits, 100).proportion_ci(method="wilson")
    ends = re.search(rf"topic · Accuracy {hits / 100:.0%} 95% interval (\d+)% to (\d+)%", shown).groups()
    assert [int(end) / 100 for end in ends] == pytest.approx([low, high], abs=0.015)
    sure = [row["topic"] == row["topic_predicted"] for row in rows if row["topic_confidence"] >= 0.5]
    assert f"0.5 {len(sure) / 100:.1%} {np.mean(sure):.1%}" in shown
    scores = metrics.precision_recall_fscore_support(truth, chosen, zero_division=0)
    matrix = metrics.confusion_matrix(truth, chosen)
    for label, counts, precision, recall, f1, size in zip(sorted(set(truth)), matrix, *scores, strict=True):
        assert (
            f"{label} {f'{precision:.1%}' if label in chosen else '–'} {recall:.1%} {f1:.1%} {size:.0f}"
            in shown
        )
        assert " ".join([label, *(str(count) for count in counts if count)]) in shown


def test_the_bins_of_a_multilabel_head_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    chances = random.random((200, 5))
    truth = random.random((200, 5)) < chances**2
    sizes, present, summed = np.array(label_bins(chances, truth, np.ones(200)))
    wanted = calibration.calibration_curve(truth.ravel(), chances.ravel(), n_bins=len(sizes))
    np.testing.assert_allclose([present / sizes, summed / sizes], wanted)


def test_a_point_is_drawn_where_its_ticks_say():
    chart = charts.chart("", "", "", [charts.Series([(0, 10), (40, 30), (100, np.nan), (100, 20)])])
    x, y = ({label: place for place, label in ticks} for ticks in (chart.x_ticks, chart.y_ticks))
    assert chart.paths[0][1] == f"M{x['0']},{y['10']}L{x['40']},{y['30']}L{x['100']},{y['20']}"
    assert y["30"] < y["10"]


def test_an_unfinished_run_at_a_url_shows_its_log_so_far(ticket_run, command):
    url = "memory://reports/unfinished"
    for name in ("run.json", "config.yaml", "analysis.json"):  # the analysis is that of an earlier end
        storage.write(f"{url}/{name}", (ticket_run / name).read_bytes())
    assert command("report", url)[:2] == (0, f"{url}/report.html\n")
    assert "no validation yet" in words(storage.read(f"{url}/report.html").decode())
    storage.write(f"{url}/metrics.jsonl", (ticket_run / "metrics.jsonl").read_bytes()[:-20])
    assert command("report", url)[0] == 0
    shown = words(storage.read(f"{url}/report.html").decode())
    assert "has not finished" in shown and "topic · Accuracy" in shown and "Learning curves" in shown
    storage.remove_files(url, storage.list_files(url))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf"), 1e308, 0.0])
def test_scores_that_are_not_finite_break_nothing(ticket_run, tmp_path, value):
    for i, run in enumerate((ticket_run, language_run())):
        copy = shutil.copytree(run, tmp_path / str(i), ignore=shutil.ignore_patterns("checkpoints", "model"))
        for path in (copy / "analysis.json", copy / "metrics.jsonl"):
            lines = (json.loads(line, parse_float=lambda _: value) for line in path.read_text().splitlines())
            path.write_text("\n".join(map(json.dumps, lines)))
        reporting.write_report(str(copy))
        assert not re.search(r"\b(nan|inf)\b", (copy / "report.html").read_text())


def test_a_model_of_ones_own_gets_a_curve_for_each_of_its_sums(tmp_path):
    class Line(torch.nn.Linear):
        def step(self, batch, carry):
            errors = self(batch["x"]) - 1
            return {"loss": (errors.square().sum(), 4), "distance": (errors.abs().sum(), 4)}, None

    batches = [{"x": torch.ones(4, 1)}] * 3
    paceline.fit(Line(1, 1), batches, valid=batches, out=tmp_path, epochs=2, overrides=samples.QUIET)
    assert "<figcaption>Distance" in (tmp_path / "report.html").read_text()


def test_a_failing_report_does_not_lose_the_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(reporting, "render", lambda record: 1 / 0)
    paceline.train(
        samples.language_config(samples.write_corpus(tmp_path / "c.txt", 40)), out=tmp_path / "run"
    )
    assert (tmp_path / "run" / "result.json").exists() and "report could not be written" in caplog.text


def test_what_is_no_run_or_no_page_is_refused(ticket_run, tmp_path, command):
    assert "not a run" in command("report", ticket_run / "model")[2]
    assert "ends in .html" in command("report", ticket_run, "-o", tmp_path / "train.csv")[2]
    damaged = shutil.copytree(ticket_run, tmp_path / "run")
    (damaged / "analysis.json").write_text("[")
    assert "analysis.json is damaged" in command("report", damaged)[2]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_reports_open_with_no_complaint_or_request_and_markup_stays_text(browser, ticket_run):
    for run in (ticket_run, picture_run(), language_run(), hostile_run()):
        browser.open(url := (run / "report.html").as_uri())
        assert browser.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert browser.evaluate("[...document.querySelectorAll('path.line')].some(p => p.getBBox().width)")
        assert (browser.complaints(), browser.requests()) == ([], [url])
    assert SCRIPT in browser.evaluate("document.body.innerText")
    assert browser.evaluate("document.querySelectorAll('script, img').length") == 0
