"""Each page's `sh` and `python` blocks run in order, in a folder of small samples."""

import inspect
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from paceline.rows.columns.heads import span_defaults
from paceline.rows.columns.summary import DataSummary
from tests import samples
from tests.config.test_pipeline import CURRENT, records

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(DataSummary, "length", lambda *_, **__: {"epochs": 1, "batch_size": 32})
    monkeypatch.setattr(span_defaults, "MAX_EPOCHS", 1)
    rows = samples.tickets()
    samples.write_csv("tickets.csv", rows)
    samples.write_csv("new-tickets.csv", [dict(list(row.items())[:6]) for row in samples.tickets(9, seed=1)])
    Path("export.txt").write_bytes("Export\nof today\nmiasto;ile\nŁódź;1\nGdańsk;2\n".encode("cp1250"))
    sales = samples.sales(stores=3, days=70)
    samples.write_csv("sales.csv", [row for row in sales if row["date"] < "2024-03-04"])
    samples.write_csv("planned.csv", [row for row in sales if row["date"] >= "2024-03-04"])
    samples.write_csv("newer-sales.csv", sales)
    samples.write_jsonl("requests.jsonl", samples.requests(40))
    samples.write_corpus(tmp_path / "corpus.txt")
    samples.write_pictures(tmp_path / "pictures")
    photos = sorted(Path("pictures").glob("*/*.png"))
    products = [{"photo": p, "colour": p.parent.name, "warmth": p.parent.name == "red"} for p in photos]
    samples.write_csv("products.csv", products)
    Path("pipeline.config").write_text(CURRENT.replace("num_steps: 60", "num_steps: 3"))
    for name in ("train", "eval.record"):
        Path(name).write_bytes(records(24, seed=len(name)))


# The README's example runs in the test of installing.
@pytest.mark.parametrize("page", [name for name in list(PAGES)[1:] if BLOCK.search(PAGES[name].read_text())])
def test_the_examples_run(page, folder, command):
    variables = {"__name__": "example"}
    for language, text in BLOCK.findall(PAGES[page].read_text()):
        if language == "python":
            exec(compile(text, page, "exec"), variables)
        elif language == "yaml":
            Path("run.yaml").write_text(text)
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            words = shlex.split(line, comments=True)
            if words[:1] == ["paceline"] and not {"|", "<", "&&"} & {*words}:  # in this process, for speed
                redirected = words[-2] == ">"
                code, out, notices = command(*words[1 : -2 if redirected else None])
                assert code == 0, f"{line}\n{notices}"
                if redirected:
                    Path(words[-1]).write_text(out)
            elif words and words[0] not in ("make", "pip"):
                path = shlex.quote(str(Path(sys.executable).parent))
                subprocess.run(["bash", "-o", "pipefail", "-c", f'PATH={path}:"$PATH"; {line}'], check=True)


@pytest.fixture(scope="module")
def references():
    return runpy.run_path(ROOT / "docs/make_references.py")


@pytest.mark.parametrize("page", ["config.md", "commands.md", "api.md"])
def test_a_reference_page_is_current(page, references):
    assert PAGES[page].read_text() == references["PAGES"][page](), "run `make docs`"


def test_each_public_function_documents_its_parameters_and_has_an_example(references):
    objects = {
        name.rpartition(".")[2] if name.startswith("paceline.") else name: value
        for name, value in references["public_objects"]()
    }
    functions = {name: value for name, value in objects.items() if inspect.isfunction(value)}
    assert {"train", "RowModel.predict", "PacelineClassifier.fit"} < functions.keys()
    for name, function in functions.items():
        for parameter in inspect.signature(function).parameters.keys() - {"self"}:
            assert re.search(rf"`{parameter}`|\b{parameter}: ", function.__doc__), (name, parameter)
        assert "Example:" in function.__doc__ + objects[name.partition(".")[0]].__doc__, name


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
