from pathlib import Path

import pytest

from paceline.config import loading
from paceline.errors import PacelineError

ROOT = Path(__file__).parents[2]
CONFIG = """\
data:
  train: tickets.csv
heads:
  team: {type: category}
train:
  epochs: 3
  optimizer: {type: adamw, lr: 1e-3}
"""


@pytest.fixture
def load(tmp_path):
    def from_text(text, *overrides):
        (tmp_path / "run.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return loading.load(tmp_path / "run.yaml", overrides=overrides)

    return from_text


def test_an_exponent_is_a_number_in_files_and_overrides(load):
    assert load(CONFIG).get("train", "optimizer", "lr") == 0.001
    assert load(CONFIG, "train.optimizer.lr=2e-4").get("train", "optimizer") == {
        "type": "adamw",
        "lr": 0.0002,
    }


def test_relative_paths_start_at_the_file_and_those_of_overrides_at_the_working_folder(load, tmp_path):
    data = load(CONFIG, "data.test=later.csv").get("data")
    assert data == {"train": str(tmp_path / "tickets.csv"), "test": str(Path.cwd() / "later.csv")}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs", "epoch", r'run.yaml:6: unknown key "train.epoch". Did you mean "train.epochs"\?'),
        ("epochs", "learning_rate", r'run.yaml:6: .* Did you mean "train.optimizer.lr"\?'),
        ("category", "categry", r'run.yaml:4: .*Did you mean "category"\?'),
        ("epochs: 3", "steps: true", r'run.yaml:6: "train.steps" is true, but it should be a valid integer'),
        ("epochs: 3", "epochs: -1", r'run.yaml:6: "train.epochs" is -1, but it should be greater than 0'),
        ("1e-3", ".nan", r'run.yaml:7: "train.optimizer.lr"'),
        ("lr: 1e-3", "nesterov: true", r'run.yaml:7: .*It belongs to type "sgd"'),
        ("  epochs: 3", "  epochs: 3\n  epochs: 4", r"run.yaml:7: .*epochs"),
        ("{type: category}", "{type: category", r"run.yaml:\d+: "),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(load, old, new, message):
    with pytest.raises(PacelineError, match=message):
        load(CONFIG.replace(old, new))


def test_a_fault_in_an_override_quotes_the_override(load):
    with pytest.raises(PacelineError, match=r'train.bach_size=8: .*"train.batch_size"'):
        load(CONFIG, "train.bach_size=8")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_has_the_same_settings(load, encoding):
    assert load(CONFIG.replace("\n", "\r\n").encode(encoding)).values == load(CONFIG).values


def test_a_config_in_a_code_page_is_read_with_a_notice(load, caplog):
    stated = load("data: {train: a.csv}\nheads: {Größe der Straße: {}, Qualität: {}}".encode("cp1252"))
    assert list(stated.get("heads")) == ["Größe der Straße", "Qualität"] and "Größe" in caplog.text


def test_columns_named_like_yaml_values_keep_their_names(load):
    stated = load("data: {train: a.csv}\nheads: {no: {}, 1.10: {}, null: {}}", 'inputs."a.b".type=text')
    assert list(stated.get("heads")) == ["no", "1.10", "null"]
    assert list(stated.get("inputs")) == ["a.b"]


def test_aliases_that_would_expand_without_end_are_refused(load):
    levels = "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
    with pytest.raises(PacelineError, match="alias"):
        load("a0: &a0 x\n" + levels)


@pytest.mark.parametrize(
    ("name", "hidden", "window", "init", "dropout", "clip", "steady", "epochs", "factor"),
    [
        ("zaremba-small", 200, 20, 0.1, 0, 5, 4, 13, 0.5),
        ("zaremba-medium", 650, 35, 0.05, 0.5, 5, 6, 39, 0.8),
        ("zaremba-large", 1500, 35, 0.04, 0.65, 10, 14, 55, 1 / 1.15),
    ],
)
def test_zarembas_recipes_have_the_published_settings(
    name, hidden, window, init, dropout, clip, steady, epochs, factor
):
    config = loading.resolve({}, loading.load({"data": {"train": "a.txt"}, "recipe": name}))
    model, train = config.language.model, config.train
    assert (model.hidden, model.layers, model.tied, model.init, model.dropout) == (
        hidden,
        2,
        False,
        init,
        dropout,
    )
    assert (config.language.window, train.batch_size, train.epochs) == (window, 20, epochs)
    # The paper sums the loss over time, and Paceline takes its mean.
    assert (train.optimizer.lr, train.clip) == pytest.approx((window, clip / window))
    assert (train.schedule.hold, train.schedule.factor) == (f"{steady} epochs", pytest.approx(factor))


def test_an_empty_length_of_training_is_refused_by_line(tmp_path):
    (tmp_path / "run.yaml").write_text("data: {train: a.csv}\ntrain:\n  epochs:\n")
    with pytest.raises(PacelineError, match=r'run.yaml:3: "train.epochs" is empty'):
        loading.load(tmp_path / "run.yaml")
    assert loading.load(tmp_path / "run.yaml", overrides=["train.steps=5"]).get("train", "steps") == 5


def test_an_unknown_recipe_gets_a_suggestion():
    with pytest.raises(PacelineError, match='Did you mean "zaremba-small"'):
        loading.apply_recipe(loading.load({"data": {"train": "a.txt"}, "recipe": "zaremba-smal"}))
