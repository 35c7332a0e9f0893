import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_notebook(name, tmp_path, monkeypatch):
    """Return the outputs of its cells, and those of them that are HTML."""
    # Only this Python's own kernel is found, whatever the user has installed.
    for variable in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(EXAMPLES / name, 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return outputs, [output.data["text/html"] for output in outputs if "text/html" in output.get("data", ())]


def test_the_example_notebook_runs_and_shows_a_bar_scores_and_frames(tmp_path, monkeypatch):
    outputs, shown = run_notebook("tour.ipynb", tmp_path, monkeypatch)
    bar, run, *_ = (html for html in shown if "<progress" in html or "paceline-run" in html)
    assert "the models are trained" in bar
    assert "ROC AUC" in run and "cross-validation" in run
    assert any('class="dataframe"' in html and "diagnosis_confidence" in html for html in shown)
    assert not [output for output in outputs if "Traceback" in output.get("text", "")]


def test_the_forecasting_notebook_runs_and_shows_plots_and_the_promotions_effect(tmp_path, monkeypatch):
    outputs, shown = run_notebook("forecast.ipynb", tmp_path, monkeypatch)
    assert any("MASE" in html and 'class="band' in html for html in shown)
    assert any("multiplies sales by 1.5." in output.get("text", "") for output in outputs)
