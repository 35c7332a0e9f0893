"""Child processes, and the environment that libraries are imported in."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import paceline
from paceline import process
from paceline.children import Child
from paceline.errors import RankLost
from tests import samples

SWITCHES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "MLFLOW_DISABLE_TELEMETRY")
# Prints at start-up, and refuses LightGBM as the loader does until some OpenMP is in the process.
SLIM_IMAGE = """
import ctypes
print("Welcome!", end="", flush=True)
print("and more, still in the buffer")
load = ctypes.cdll.LoadLibrary
def load_or_refuse(name):
    if "lightgbm" in name and "libgomp" not in open("/proc/self/maps").read():
        raise OSError("libgomp.so.1: cannot open shared object file: No such file or directory")
    return load(name)
ctypes.cdll.LoadLibrary = load_or_refuse
"""


def train_trees(folder, rows, **settings):
    config = samples.QUIET | {"preset": "fast", "blend": {"members": ["trees"]}} | settings
    config["data"] = config.get("data", {}) | {"train": samples.write_csv(folder / "train.csv", rows)}
    return paceline.train(
        config | {"inputs": ["size"], "heads": {"hours": {"type": "number"}}}, out=folder / "run"
    )


def start_children_with(program, folder, monkeypatch):
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(program)
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"))


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for Linux's loader")
def test_trees_are_fitted_despite_start_up_noise_odd_paths_and_no_system_openmp(tmp_path, monkeypatch):
    start_children_with(SLIM_IMAGE, tmp_path, monkeypatch)
    for name in ("random", "queue", "lightgbm"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a script of the user ran')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path, tmp_path / "helpers"])
    assert train_trees(tmp_path, samples.tickets(60)).members["trees"]["weights"] == {"hours": 1}


def test_a_child_that_dies_is_quoted_and_memory_is_not_blamed(tmp_path, monkeypatch):
    start_children_with("import os; os.write(2, b'licence expired'); os._exit(7)", tmp_path, monkeypatch)
    with pytest.raises(RankLost, match=r"(?s)code 7\..*licence expired") as raised:
        train_trees(tmp_path, samples.tickets(60))
    assert "memory" not in str(raised.value)


def test_amounts_that_are_all_zero_outside_one_fold_train(tmp_path):
    rows = [{"size": i, "region": i % 3, "hours": 100 + i if i % 12 == 0 else 0} for i in range(60)]
    run = train_trees(tmp_path, rows, data={"group": "region"})
    assert run.valid["heads"]["hours"]["rmse"] < 100


def test_a_budget_without_a_network_sizes_the_trees_and_keeps_the_preset(tmp_path, caplog):
    caplog.set_level("INFO", "paceline")
    data = samples.write_csv(tmp_path / "train.csv", samples.tickets(60))
    settings = {"inputs": ["size"], "heads": ["hours"], "blend": {"members": ["trees"]}, "budget": "1h"}
    run = paceline.train(samples.QUIET | settings | {"data": {"train": data}}, out=tmp_path / "run")
    assert run.steps == 0 and "the balanced preset" in caplog.text


def test_only_one_module_starts_processes():
    starts = re.compile(r"sys\.executable|subprocess\.(run|Popen|call|check_)|os\.(fork|system|exec|spawn)")
    files = Path(paceline.__file__).parent.rglob("*.py")
    assert [file.name for file in files if starts.search(file.read_text())] == ["children.py"]


def test_a_childs_answers_are_apart_from_what_it_prints(tmp_path, monkeypatch):
    program = "import os\ndef main(answers, word):\n os.write(1, b'noise'); answers.write(word.encode())"
    (tmp_path / "echo.py").write_text(program)
    monkeypatch.syspath_prepend(tmp_path)
    with Child("echo", "é") as child:
        assert (child.answers().read().decode(), child.output()) == ("é", "noise")


def test_telemetry_is_off_before_a_library_is_imported_but_importing_paceline_changes_nothing(tmp_path):
    (tmp_path / "onnxruntime.py").write_text(f"import os; print(*map(os.environ.get, {SWITCHES}))")
    program = (
        "import os; before = dict(os.environ); import paceline; paceline.load; assert os.environ == before\n"
        "from paceline.run.onnx import open_session; open_session(None)"
    )
    environment = {name: value for name, value in os.environ.items() if name not in SWITCHES}
    environment["HF_HUB_DISABLE_TELEMETRY"] = "yes"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True)
    assert done.stdout.split() == [b"1", b"yes", b"true"], done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux preloads")
@pytest.mark.parametrize(("library", "threads"), [("libtorch_cpu.so", 1), ("libtorch_cuda.so", 0)])
def test_only_a_cpu_build_of_torch_is_preloaded(library, threads, tmp_path, monkeypatch):
    (tmp_path / library).touch()
    started = []
    monkeypatch.setattr(process, "_tuned", True)
    monkeypatch.setattr(process, "torch_libraries", lambda: tmp_path)
    monkeypatch.setattr("threading.Thread.start", lambda thread: started.append(thread))
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    process.preload_torch()
    assert len(started) == threads
