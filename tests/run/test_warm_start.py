import pytest
import torch
from safetensors.torch import load_file

import paceline
from tests import samples

STILL = {"steps": 1, "optimizer": {"type": "sgd", "lr": 1e-30}}


def weights(run):
    return load_file(run / "model/model.safetensors")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    rows = [row for row in samples.tickets() if row["topic"] != "card"]
    paceline.train(samples.text_config(samples.write_csv(folder / "a.csv", rows)), out=folder / "run")
    return folder / "run"


@pytest.fixture
def config(source, tmp_path):
    train = samples.write_csv(tmp_path / "b.csv", samples.tickets(seed=1))
    return samples.QUIET | {
        "data": {"train": train},
        "heads": ["topic", "hours"],
        "start_from": {"run": str(source)},
        "train": STILL,
    }


def test_shared_classes_keep_their_weights_beside_new_classes_and_heads(source, config, tmp_path):
    untouched = contents(source)
    paceline.train(config, out=tmp_path / "run")
    old, new = weights(source), weights(tmp_path / "run")
    assert contents(source) == untouched
    for name in [name for name in old if name.startswith("encoders.")]:
        torch.testing.assert_close(new[name], old[name])
    before, after = (
        paceline.load(run)._trained.preprocessor.heads["topic"].classes for run in (source, tmp_path / "run")
    )
    assert {*after} - {*before} == {"card"} and "heads.hours.layer.weight" in new
    name = "heads.topic.layer.weight"
    torch.testing.assert_close(new[name][[after.index(label) for label in before]], old[name])


def test_patterns_say_what_is_loaded_and_what_is_trained(source, config, tmp_path):
    config["start_from"]["skip"] = ["*.words"]
    config |= {"freeze": {"all_but": ["heads"]}, "train": {"epochs": 1}}
    paceline.train(config, out=tmp_path / "run")
    old, new = weights(source), weights(tmp_path / "run")
    same = {name for name in old.keys() & new.keys() if torch.equal(old[name], new[name])}
    assert same == {name for name in old if name.startswith("encoders.body.layers.")} != set()


def test_a_shape_mismatch_names_the_tensor_and_both_shapes(config, tmp_path):
    config["inputs"] = {"body": {"encoder": {"hidden": 4}}}
    with pytest.raises(paceline.PacelineError, match=r'"encoders.body.*" has shape \[32\] there and \[16\]'):
        paceline.train(config, out=tmp_path / "run")


def test_a_pattern_that_matches_nothing_lists_the_parts(config, tmp_path):
    with pytest.raises(paceline.PacelineError, match=r'"Logits" matches no tensor.*"heads.topic"'):
        paceline.train(config | {"freeze": {"all_but": ["Logits"]}}, out=tmp_path / "run")


def test_a_language_model_goes_on_with_its_own_vocabulary(tmp_path):
    config = samples.language_config(samples.write_corpus(tmp_path / "a.txt"))
    paceline.train(config, out=tmp_path / "a")
    (tmp_path / "b.txt").write_text("my zebra sees nothing\n" * 100)
    later = {"data": {"train": tmp_path / "b.txt"}, "language": {}, "start_from": {"run": tmp_path / "a"}}
    run = paceline.train(later | {"train": STILL}, out=tmp_path / "b")
    assert run.valid["unknown_rate"] == pytest.approx(0.2, abs=0.02)
    torch.testing.assert_close(weights(tmp_path / "b"), weights(tmp_path / "a"))


@pytest.mark.parametrize("keep", [False, True])
def test_classes_that_the_new_rows_lack_are_named_or_kept(source, config, tmp_path, caplog, keep):
    rows = [row for row in samples.tickets() if row["topic"] != "login"]
    config["data"]["train"] = samples.write_csv(tmp_path / "c.csv", rows)
    config["start_from"]["keep_classes"] = keep
    paceline.train(config, out=tmp_path / "run")
    classes = paceline.load(tmp_path / "run")._trained.preprocessor.heads["topic"].classes
    assert (
        ("login" in classes)
        == keep
        != ('lack: "login". To keep them, set start_from.keep_classes' in caplog.text)
    )
    name = "heads.topic.layer.weight"
    if keep:
        torch.testing.assert_close(
            weights(tmp_path / "run")[name][classes.index("login")], weights(source)[name][0]
        )
