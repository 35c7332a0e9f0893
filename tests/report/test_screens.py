"""Each kind of run's report and served page, on a laptop and on a phone. PACELINE_SHOTS keeps screenshots."""

from pathlib import Path

import pytest

from tests.forecast.series import sales_run
from tests.report.browser import WIDTHS, chromium
from tests.serving.shipped import dated_run, language_run, picture_run, rare_class_run, spans_run, text_run
from tests.serving.test_page import trying

# For each run: the answer's selector, and a field with a value that it refuses.
RUNS = {
    "two-class": (rare_class_run, ".value", {"amount": "many"}),
    "dated": (dated_run, ".value", {"day": "someday"}),
    "text": (text_run, ".value", {"body": " "}),
    "image": (picture_run, ".value", {}),
    "spans": (spans_run, ".prose", {"text": ""}),
    "forecast": (lambda: sales_run().path, "svg", {"history": "date,units\n2024-01-01,3"}),
    "language": (language_run, ".prose", {"tokens": "-1"}),
}
LAYOUT_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def check_report(browser, run, name, width):
    browser.resize(width)
    browser.open((run / "report.html").as_uri())
    browser.photograph(f"report-{name}-{width}")
    assert browser.is_on_screen("#summary dd") and browser.evaluate("document.querySelectorAll('svg').length")
    assert browser.evaluate(LAYOUT_FAULTS) == [] and browser.fits()
    cards = browser.evaluate("[...document.querySelectorAll('.headlines .card')].map(card => card.innerText)")
    assert cards and all("is better" in card for card in cards)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", RUNS)
def test_a_report_has_whole_tables_titled_axes_and_true_contents(browser, kind, width):
    check_report(browser, RUNS[kind][0](), kind, width)


@pytest.mark.parametrize("width", WIDTHS)
def test_so_has_the_report_of_every_input_and_target_at_once(browser, ticket_run, width):
    check_report(browser, ticket_run, "everything", width)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", RUNS)
def test_the_answer_or_the_error_is_on_screen_after_predict(browser, kind, width):
    run, answer, wrong = RUNS[kind]
    with trying(browser, run(), width) as page:
        page.click("example")
        browser.photograph(f"answer-{kind}-{width}", is_whole=False)
        assert browser.is_on_screen(f"#answer {answer}") and not page.text(".error")
        assert browser.evaluate(LAYOUT_FAULTS) == [] and browser.fits()
        browser.open(page.url)
        page.type(**wrong)
        page.click()
        browser.photograph(f"error-{kind}-{width}", is_whole=False)
        assert browser.is_on_screen(".error")
