import pytest
from torch import nn
from torch.nn import functional as F

import paceline
from tests import samples


class MeanOfWords(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.bag = nn.EmbeddingBag(words, width, padding_idx=0)

    def forward(self, ids):
        return self.bag(ids)


class TwoLayers(nn.Sequential):
    def __init__(self, inputs, outputs, hidden):
        super().__init__(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs))


class NextClass(nn.Module):
    """Teaches the wrong class, which shows that it is the loss in use."""

    def forward(self, scores, labels):
        return F.cross_entropy(scores, (labels + 1) % scores.shape[1], reduction="none")


@pytest.fixture
def config(tmp_path):
    train = samples.write_csv(tmp_path / "a.csv", samples.tickets())
    return samples.text_config(train, epochs=12, optimizer={"type": "adamw", "lr": 0.03}) | {
        "inputs": {"body": {"encoder": {"type": f"{__name__}:MeanOfWords", "arguments": {"width": 8}}}},
        "heads": {
            "topic": {"layer": {"type": f"{__name__}:TwoLayers", "arguments": {"hidden": 8}}},
            "team": {"loss": f"{__name__}:NextClass"},
        },
        "evaluate": {"metric": "topic/loss"},
        "calibrate": {"joint": False},
    }


def test_an_own_encoder_head_and_loss_train_and_load_only_when_trusted(config, tmp_path):
    paceline.train(config, out=tmp_path / "run")
    with pytest.raises(paceline.PacelineError, match=r"MeanOfWords.*trust_code=True"):
        paceline.load(tmp_path / "run")
    heads = paceline.load(tmp_path / "run", trust_code=True).evaluate(tmp_path / "a.csv")["heads"]
    assert heads["topic"]["accuracy"] > 0.95 and heads["team"]["accuracy"] < 0.05


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"inputs.body.encoder.type": "absent:Encoder"}, 'Cannot import "absent:Encoder"'),
        ({"inputs.body.encoder.arguments.depth": 2}, "It is called with the keywords words, width, depth"),
        ({"heads.team.loss": "torch.nn:CrossEntropyLoss"}, "one number for each row"),
    ],
)
def test_code_that_does_not_fit_gets_a_message(config, tmp_path, overrides, message):
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.train(config, out=tmp_path / "run", overrides=overrides)
