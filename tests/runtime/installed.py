"""Each kind of export through the runtime distribution. `make test-runtime` installs that, and runs this.

The file's name keeps it out of `make test`.
"""

import base64
import contextlib
import functools
import json
import os
import re
import subprocess
from pathlib import Path

import httpx
import pytest

import paceline
from tests import samples
from tests.released import shipped
from tests.serving.shipped import export_here

PLAIN, EXTRAS = (Path(__file__).parents[2] / ".venv-runtime" / name for name in ("plain", "extras"))
ISOLATED = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run_in(environment, *arguments, program="paceline", code=0):
    command = [environment / "bin" / program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=ISOLATED, timeout=120)
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


@contextlib.contextmanager
def served(environment, export):
    command = [environment / "bin/paceline", "serve", export, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ISOLATED) as server:
        try:
            url = re.search(r"http://\S+", line := server.stderr.readline())
            assert url, line + server.stderr.read()
            with httpx.Client(base_url=url[0], trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.terminate()


def test_it_is_small_and_lacks_the_training_libraries():
    files = (path for path in PLAIN.rglob("*") if path.is_file() and not path.is_symlink())
    assert sum(path.stat().st_size for path in files) < 400e6
    packages = json.loads(run_in(PLAIN, "list", "--format=json", program="pip"))
    names = {package["name"].lower() for package in packages}
    assert "paceline-runtime" in names and not names & {"paceline", "torch", "lightgbm", "scipy", "pandas"}


@pytest.mark.parametrize("kind", ["table", "text", "pretrained", "image", "spans", "forecast"])
def test_an_export_predicts_and_serves_as_its_run_does(kind, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    name = {"image": "image", "spans": "spans-export", "forecast": "forecast-export"}.get(
        kind, "blend-export"
    )
    shipped.write_data(name, Path(data := shipped.DATA[name]), size=16, seed=0)
    config = samples.text_config(data) if kind in ("text", "pretrained") else shipped.config_of(name)
    if kind == "text":  # with more classes than the linear model sums one at a time
        config |= {"heads": ["topic"], "blend": {"members": ["linear"]}, "inputs": {"body": {"type": "text"}}}
    elif kind == "pretrained":
        config["inputs"]["body"]["encoder"] = {
            "type": "pretrained",
            "name": str(samples.write_bert(Path("bert"))),
        }
    paceline.train(config, out="run")
    export_here("run", "export")
    environment = EXTRAS if kind == "pretrained" else PLAIN
    runtime = functools.partial(run_in, environment)
    verb = "forecast" if kind == "forecast" else "predict"
    expected = json.loads(command(verb, "run", data, "--json")[1])["predictions"]
    shipped.assert_close(json.loads(runtime(verb, "export", data, "--json"))["predictions"], expected)
    added = [{k: v for k, v in row.items() if k.endswith(("_predicted", "_confidence"))} for row in expected]
    if kind == "forecast":
        body = {"history": Path(data).read_text()}
    elif kind == "image":
        paths = (
            path
            for row in expected
            if (path := Path(data, row["image"])).exists() or (path := Path(row["image"]))
        )
        body = {"rows": [{"image": base64.b64encode(path.read_bytes()).decode()} for path in paths]}
    else:
        body = {"rows": [{k: v for k, v in row.items() if k in config["inputs"]} for row in expected]}
    with served(environment, "export") as client:
        shipped.assert_close(client.post(f"/{verb}", json=body).json()["predictions"], added)
        assert client.get("/").is_success and client.get("/health").json()["model_id"]
    scores = [
        json.loads(out)["heads"]
        for out in (
            runtime("evaluate", "export", data, "--json"),
            command("evaluate", "run", data, "--json")[1],
        )
    ]
    shipped.assert_close(*scores)
    if kind != "forecast":
        assert runtime("drift", "export", data, "--strict", "-o", "drift.html").startswith("No drift")
    if kind == "table":
        runtime("predict", "export", data, "--explain", "--interval", "0.9", "-o", "out.xlsx")
        assert './runtime[excel]"' in runtime("evaluate", "export", "out.xlsx", code=2)
        assert json.loads(run_in(EXTRAS, "evaluate", "export", "out.xlsx", "--json"))["rows"] == len(expected)
        program = f"import paceline; print(len(paceline.load('export').embed({data!r})))"
        assert int(runtime("-c", program, program="python")) == len(expected)
    if kind == "pretrained":
        assert './runtime[pretrained]"' in run_in(PLAIN, "serve", "export", "--port", "0", code=2)
    if kind == "image":
        assert "pip install ." in runtime("predict", "run", data, code=2)


def test_training_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = samples.write_csv("tickets.csv", samples.tickets())
    runtime = functools.partial(run_in, PLAIN)
    for verb in ("train", "tune", "speed"):
        out = ["--out", "run"] * (verb != "speed")
        assert "In Paceline's source folder, run: pip" in runtime(
            verb, data, "--target", "team", *out, code=2
        )
    program = f"import paceline; paceline.train({data!r}, target='team')"
    assert "PacelineError: Training needs" in runtime("-c", program, program="python", code=1)
    assert os.listdir() == [data]
