"""`encoder-0.2.0` is a tiny random BERT that version 0.2.0 trained and exported, on tokenizers 0.23.

Never make it again. Its graph takes token ids plus one.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import paceline

HERE = Path(__file__).parent


def test_a_stored_export_of_a_pretrained_encoder_predicts_as_it_did(caplog):
    expected = json.loads((HERE / "encoder-0.2.0.json").read_text())
    found = paceline.load(HERE / "encoder-0.2.0").probabilities(expected["texts"])["topic"]
    assert found == pytest.approx(np.array(expected["probabilities"]), abs=1e-5)
    assert "cut to 18 tokens (max_tokens of its encoder) in 1 row" in caplog.text
