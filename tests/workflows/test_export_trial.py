import pytest

import paceline
from paceline.workflows import export, export_process
from tests.serving.shipped import text_run


@pytest.mark.filterwarnings("ignore")  # the tracer's
def test_an_export_that_cannot_predict_is_not_delivered(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_traced", export_process.convert)
    with pytest.raises(paceline.PacelineError, match="is for two classes"):
        export.export(str(text_run()), str(tmp_path / "export"), ["heads.topic.threshold=0.5"])
    assert not (tmp_path / "export").exists()
