import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(tmp_path, source):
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
    assert run(sys.executable, "-c", "import paceline; print(paceline.__file__)", **installed).startswith(
        str(site)
    )
    files = {path.relative_to(project / "src") for path in (project / "src/paceline").rglob("*.*")}
    assert [file for file in files if not (site / file).exists()] == []
    shown = run(site / "bin/paceline", "demo", "--out", "demo", "train.steps=2", "preset=fast", **installed)
    assert "predicted" in shown and "the value of the " in shown
    assert (tmp_path / "demo/writer/report.html").exists()
