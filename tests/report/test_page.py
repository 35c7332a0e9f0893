import html
import json
import re
import shutil

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import calibration, metrics

import paceline
from paceline import storage
from paceline.report import charts
from paceline.rows.columns.heads.multilabel import label_bins
from paceline.workflows import report as reporting
from tests import samples
from tests.report.browser import WIDTHS, chromium
from tests.serving.shipped import SCRIPT, hostile_run, language_run, picture_run, small_run, text_run


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def test_each_run_ends_with_a_report_that_has_its_sections(ticket_run):
    for run, titles in {
        ticket_run: ["Calibration", "coverage", "Confusion", "Residuals", "What it writes", "Attention"],
        picture_run(): ["Data warnings", "Precision Recall"],
        language_run(): ["Perplexity", "each token by its frequency", "Samples", "Surprise"],
    }.items():
        shown = words((run / "report.html").read_text())
        for title in [*titles, "95% interval", "Learning curves", "Where the time went", "batch_size"]:
            assert title in shown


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
    chart = charts.chart("", "", [charts.Series([(0, 10), (40, 30), (100, np.nan), (100, 20)])])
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
        assert browser.evaluate("document.querySelector('path.line').getBBox().width") > 0
        assert (browser.complaints(), browser.requests()) == ([], [url])
    assert SCRIPT in browser.evaluate("document.body.innerText")
    assert browser.evaluate("document.querySelectorAll('script, img').length") == 0


@pytest.mark.parametrize("width", WIDTHS)
def test_reports_fit_the_screen_with_each_mistake_in_view_and_each_score_explained(
    browser, ticket_run, width
):
    browser.resize(width)
    for run in (small_run(), text_run(), picture_run(), language_run(), ticket_run):
        browser.open((run / "report.html").as_uri())
        browser.photograph(f"report-{run.name}-{width}")
        cells = browser.evaluate(
            """[...document.querySelectorAll('td.inputs, td.truth, td.guess')].map(
                td => [td.className, td.getBoundingClientRect().width, td.getBoundingClientRect().right])"""
        )
        assert browser.fits() and all(right <= width for _, _, right in cells)
        assert all(size > 300 for kind, size, _ in cells if kind == "inputs")
        cards = browser.evaluate(
            "[...document.querySelectorAll('.headlines .card')].map(card => card.innerText)"
        )
        assert cards and all("is better" in card for card in cards)
    assert cells
