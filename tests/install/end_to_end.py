"""Each kind of model through the installed command. `make test-install` runs this on the newest libraries.

The file's name keeps it out of `make test`, which covers the same ground on the pinned ones.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import paceline
from tests import samples
from tests.serving.shipped import serving


@pytest.fixture
def run(tmp_path):
    def call(command):
        program = Path(sys.executable).with_name("paceline")
        done = subprocess.run([program, *command.split()], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return call


def test_a_table_with_text_is_trained_exported_and_served(run, tmp_path):
    rows = samples.tickets(200)
    samples.write_csv(tmp_path / "tickets.csv", rows)
    run("train tickets.csv --input body --input size --input plan --target topic --preset fast --out run")
    run("export run -o export")
    run("predict export tickets.csv -o predicted.xlsx")
    scores = json.loads(run("evaluate export predicted.xlsx --json"))
    assert scores["heads"]["topic"]["accuracy"] > 0.9 and (tmp_path / "run/report.html").exists()
    with serving(paceline.load(tmp_path / "export")) as client:
        answer = client.post("/predict", json={"rows": [{k: rows[0][k] for k in ("body", "size", "plan")}]})
    assert answer.json()["predictions"][0]["topic_predicted"] == rows[0]["topic"]


def test_images_are_classified(tmp_path):
    images = samples.write_pictures(tmp_path / "images")
    model = paceline.train(samples.picture_config(images, steps=40), out=tmp_path / "run").model
    assert model.evaluate(images)["heads"]["label"]["accuracy"] > 0.9


def test_a_language_model_learns_byte_pairs_and_writes(run, tmp_path):
    samples.write_corpus(tmp_path / "corpus.txt")
    run("train corpus.txt --language --preset fast --out run language.tokenizer=bpe train.steps=5")
    assert len(run("generate run --prompt the --tokens 10 --seed 1").strip()) > len("the")
