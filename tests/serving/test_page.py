"""The page on which a model is tried, in a browser. With PACELINE_SHOTS, pictures of it go to that folder."""

import contextlib
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
from PIL import Image

import paceline
from paceline.rows.analysis.example_row import read_example_row
from tests import samples
from tests.report.browser import WIDTHS, chromium
from tests.serving.shipped import (
    SCRIPT,
    exported,
    hostile_run,
    language_run,
    picture_run,
    rare_class_run,
    serving,
    small_run,
    text_run,
)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


class Page:
    def __init__(self, browser, url):
        self.browser, self.url = browser, str(url)
        browser.open(self.url)

    def text(self, selector):
        return self.browser.evaluate(
            f"[...document.querySelectorAll({selector!r})].map(e => e.innerText).join('\\n')"
        )

    def type(self, **values):
        for name, value in values.items():
            field = f"document.querySelector('[data-field={name}]')"
            self.browser.evaluate(
                f"{field}.value = {json.dumps(value)}; {field}.dispatchEvent(new Event('input'))"
            )

    def choose(self, path):
        field = self.browser.send("Runtime.evaluate", expression="document.querySelector('[type=file]')")
        self.browser.send("DOM.setFileInputFiles", files=[str(path)], objectId=field["result"]["objectId"])

    def click(self, button="ask", until="!document.getElementById('ask').disabled"):
        self.browser.evaluate(f"document.getElementById('{button}').click()")
        self.browser.wait_for(until)
        return self.text("#answer")

    def remarks(self, kind):
        """By field."""
        return self.browser.evaluate(
            f"""Object.fromEntries([...document.querySelectorAll('.remarks .{kind}')].map(
                e => [e.closest('form > div').querySelector('[data-field]').dataset.field, e.innerText]))"""
        )


@contextlib.contextmanager
def trying(browser, run, width=390, **options):
    browser.resize(width)
    with serving(paceline.load(run, **options), body_bytes=10_000_000) as client:
        yield Page(browser, client.base_url.join("/"))


@contextlib.contextmanager
def proxy(target):
    """Its `fault` is None, 502, "hang", "drop" before any answer, or "cut" after the first line of one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(httpx.get(target, trust_env=False, verify=False))

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if server.fault == 502:
                self.send_error(502)
            elif server.fault == "hang":
                self.rfile.read(1)  # until the browser gives up
            elif server.fault == "drop":
                self.connection.shutdown(socket.SHUT_RDWR)
            else:
                reply = httpx.post(target + self.path[1:], content=body, trust_env=False, verify=False)
                self.answer(reply, len(reply.content) - 5 if server.fault == "cut" else None)

        def answer(self, reply, length=None):
            self.send_response(reply.status_code)
            self.send_header("content-type", reply.headers["content-type"])
            self.end_headers()
            self.wfile.write(reply.content[:length])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault = None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("run", "about", "answer"),
    [
        (small_run, "Predicts team and hours from body, size, plan and opened.", "9 times in 10"),
        (text_run, "Predicts topic from body.", "The words of body that weighed most"),
        (picture_run, "Predicts label from image.", "%"),
        (language_run, "A language model: LSTM on word tokens", "Seed "),
    ],
    ids=["table", "text", "picture", "language"],
)
def test_each_page_tells_of_its_model_answers_its_example_and_outlives_a_bad_network(
    browser, run, about, answer, width
):
    with trying(browser, run(), width) as page:
        assert about in page.text("header") and "is better" in page.text("header")
        assert answer in page.click("example") and not page.text(".error")
        assert browser.fits() and not browser.complaints()
        assert all(url.startswith(page.url) for url in browser.requests())
        with proxy(page.url) as network:
            page = Page(browser, f"http://127.0.0.1:{network.server_port}/")
            for network.fault, message in (
                (502, "error 502"),
                ("drop", "cannot be reached"),
                ("cut", "broke before"),
            ):
                page.click("example")
                assert message in page.text("#answer .error") and not page.text("#answer .value")
            network.fault = None
            assert answer in page.click() and not page.text(".error")


@pytest.mark.parametrize("width", WIDTHS)
def test_each_wrong_or_doubtful_field_is_marked_and_nothing_stays_beside_new_input(browser, width):
    with trying(browser, small_run(), width) as page:
        assert "Fill in at least one field" in page.click()
        page.type(body="  \n", plan=" ")
        assert "Fill in at least one field" in page.click()
        page.type(body="card declined", size="big", plan="pro", opened="someday")
        assert "Fix the 2 fields" in page.click()
        assert page.remarks("error") == {
            "size": '"big" is not a number.',
            "opened": '"someday" is not a date.',
        }
        assert browser.evaluate("document.activeElement.dataset.field") == "size"
        browser.photograph(f"try-errors-{width}")
        page.type(size="900")
        assert (list(page.remarks("error")), page.text("#answer")) == (["opened"], "")
        page.type(plan="fre", opened="")
        shown, warnings = page.click(), page.remarks("warning")
        assert "far outside training's range" in warnings["size"] and "empty" in warnings["opened"]
        assert 'Did you mean "free"?' in warnings["plan"] and "body" not in warnings
        browser.photograph(f"try-warnings-{width}")
        row = {"body": "card declined", "size": 900, "plan": "fre", "opened": None}
        (wanted,) = paceline.load(small_run()).predict([row], interval=0.9, explain=True)
        assert f"Between {wanted['hours_low']:.4g} and {wanted['hours_high']:.4g}" in shown
        cause, effect = wanted["hours_reasons"].split(" | ")[0].removesuffix(")").rsplit(" (", 1)
        assert f"{cause} {'raises' if float(effect) > 0 else 'lowers'} it by {abs(float(effect)):g}." in shown
        page.type(size="3")
        assert page.text("#answer") == ""


def test_the_first_bar_is_the_answer_even_when_another_class_is_likelier(browser):
    for positive in ("account", "billing"):
        overrides = {"heads.team.positive": positive, "heads.team.threshold": 1e-9}
        with trying(browser, small_run(), overrides=overrides) as page:
            notes = page.click("example")
            assert page.text(".value").split()[0] == page.text(".rank").split()[0] == positive
        if "is likelier on its own" in notes:
            return
    pytest.fail("neither answer was overruled")


def test_a_missing_empty_or_false_picture_is_refused_and_a_large_photo_is_scaled(browser, tmp_path):
    noise = np.random.default_rng(0).normal(samples.COLOURS["green"], 20, (1600, 2000, 3))
    Image.fromarray(noise.clip(0, 255).astype(np.uint8)).save(tmp_path / "photo.png", compress_level=0)
    assert (tmp_path / "photo.png").stat().st_size > 7.7e6
    (tmp_path / "empty.png").touch()
    (tmp_path / "words.png").write_text("no image")
    with trying(browser, picture_run()) as page:
        assert "nothing to go on" in page.click()
        for name, message in (("empty.png", "This file is empty"), ("words.png", "is not an image")):
            page.choose(tmp_path / name)
            page.click()
            assert message in page.remarks("error")["image"] and not page.text(".value")
        page.choose(tmp_path / "photo.png")
        page.click()
        (wanted,) = paceline.load(picture_run()).predict([tmp_path / "photo.png"])
        assert page.text(".value") == wanted["label_predicted"]
        assert browser.evaluate("document.querySelector('.preview img').naturalWidth") == 1024
        browser.evaluate("addEventListener('unload', () => {})")  # so that Back loads the page anew
        browser.open(f"{page.url}health")
        browser.go_back()
        assert browser.evaluate("document.querySelector('[type=file]').files.length") == 1
        page.click()
        assert page.text(".value") == wanted["label_predicted"]


def test_writing_repeats_with_a_seed_streams_and_stops(browser):
    with trying(browser, language_run()) as page:
        page.type(prompt="the zebra", tokens="1.5", seed="-1")
        page.click()
        assert list(page.remarks("error")) == ["tokens", "seed"]
        page.type(tokens="12", seed="7")
        page.click()
        wanted = paceline.load(language_run()).generate("the zebra", tokens=12, temperature=0.8, seed=7)
        assert page.text(".prose").split() == f"the zebra{wanted}".split()
        assert 'does not know "zebra"' in page.remarks("warning")["prompt"]
        page.type(seed="8")
        assert page.text(".prose").split() == f"the zebra{wanted}".split()
        page.type(tokens="10000")
        page.click(until="document.querySelector('.prose')")
        page.click("stop")
        assert 2 < len(page.text(".prose").split()) < 5000 and not page.text(".error")


def test_a_reason_is_in_words_and_the_example_the_keypad_and_the_focus_are_right(browser):
    with trying(browser, rare_class_run()) as page:
        page.click("example")
        assert "made up" in page.text("form")
        page.type(amount="400")
        assert "made up" not in page.text("form")
        browser.evaluate("document.getElementById('ask').focus()")
        assert 'amount=400 makes "yes" more likely: its odds rise to' in page.click()
        assert browser.evaluate("document.activeElement.id") == "ask"
        # A phone's keypad may lack the minus that a balance needs.
        modes = browser.evaluate("[...document.querySelectorAll('input')].map(input => input.inputMode)")
        assert modes == ["decimal", "", ""] and "Accuracy" not in page.text("header")


@pytest.mark.parametrize("encoder", ["ngrams", "lstm"])
def test_a_text_without_a_common_word_gets_a_note_that_gives_no_rare_word_away(encoder, tmp_path):
    rows = samples.tickets(80)
    for row in rows[:9]:
        row["body"] += " quillfeather"
    config = samples.text_config(samples.write_csv(tmp_path / "rows.csv", rows), epochs=1)
    config["inputs"]["body"]["encoder"] = {"type": encoder}
    with serving(paceline.train(config, out=tmp_path / "run").model) as client:
        rare, unknown, common = (
            client.post("/predict", json={"rows": [{"body": body}], "check": True}).json()["warnings"]
            for body in ("quillfeather.", "xqzzy.", rows[-1]["body"])
        )
    assert rare == unknown and "rarely or never" in unknown[0]["message"] and not common


def test_a_server_that_hangs_is_reported_on_screen_and_can_be_stopped(browser):
    with trying(browser, small_run()) as page, proxy(page.url) as network:
        page, network.fault = Page(browser, f"http://127.0.0.1:{network.server_port}/"), "hang"
        page.click("example", until="!document.getElementById('status').hidden")
        assert "Waiting for the server" in page.text("#status") and browser.is_on_screen("#status")
        browser.evaluate("showWaiting(SLOW_SECONDS)")
        assert "has not answered for 5 seconds" in page.text("#status")
        page.click("stop")
        assert browser.evaluate("document.getElementById('status').hidden") and not page.text(".error")


def test_markup_stays_text(browser):
    with trying(browser, hostile_run()) as page:
        assert SCRIPT in page.click("example")
        browser.evaluate(f"document.querySelector('input').value = {json.dumps(SCRIPT[:-1])}")
        page.click()
        assert SCRIPT in page.remarks("warning")["kind"]
        assert browser.evaluate("document.querySelectorAll('script, img').length") == 1


def test_a_model_without_its_run_still_says_how_good_it_is(tmp_path):
    accuracy = json.loads((text_run() / "result.json").read_text())["valid"]["heads"]["topic"]["accuracy"]
    with serving(paceline.load(shutil.copytree(text_run() / "model", tmp_path / "alone"))) as client:
        assert f"<b>{100 * accuracy:.3g}" in client.get("/").text
        assert (
            client.post("/predict", json={"rows": [{"body": "a"}] * 2, "check": True}).json()["field"]
            == "check"
        )


def test_an_export_keeps_its_baseline_and_says_when_it_is_no_better():
    pages = []
    for model in (hostile_run(), exported(hostile_run())):
        with serving(paceline.load(model)) as client:
            pages.append(client.get("/").text.partition("<header>")[2].partition("</header>")[0])
    assert pages[0] == pages[1] and "A guess gets" in pages[1] and "better than the baseline" in pages[1]


def test_the_example_is_no_training_row():
    example = read_example_row(paceline.load(small_run())._trained.saved.files)
    assert list(example) == ["body", "size", "plan", "opened"] and all(example.values())
    assert example["body"] not in [row["body"] for row in samples.tickets(80)]
