import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from paceline.cli.demo import write_docstrings

ROOT = Path(__file__).parents[2]
WITHOUT_EXTRAS = """
import sys
extras = "pandas polars sklearn transformers onnx onnxruntime fastapi uvicorn optuna mlflow s3fs IPython"
sys.modules.update(dict.fromkeys(extras.split()))
"""


def run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_example_runs_without_extras_when_installed_outside_the_checkout(tmp_path, source):
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    pip, offline = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, project)
        (package,) = tmp_path.glob("*.whl")
    else:
        for verb in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
            run("git", *verb.split(), cwd=project)
        package = f"git+{project.as_uri()}"
    run(*pip, "install", *offline, "--no-compile", "--target", site, package)

    installed = {"env": os.environ | {"PYTHONPATH": str(site)}, "cwd": tmp_path}
    (site / "sitecustomize.py").write_text(WITHOUT_EXTRAS)
    files = {path.relative_to(project / "src") for path in (project / "src/paceline").rglob("*.*")}
    assert [file for file in files if not (site / file).exists()] == []
    if source == "wheel":
        shown = run(site / "bin/paceline", "demo", "--out", "demo", "preset=fast", **installed)
        assert "units_predicted" in shown and (tmp_path / "demo/table/report.html").exists()
        assert "perplexity" in shown and (tmp_path / "demo/writer/report.html").exists()
    else:
        (tmp_path / "demo").mkdir()
        write_docstrings(tmp_path / "demo/docstrings.csv", tmp_path / "demo/held-out.csv")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    shown = run(sys.executable, "-c", f"{example}print(paceline.__file__)", **installed)
    assert "'package_predicted': 'email'" in shown and str(site) in shown
