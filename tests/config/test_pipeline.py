import csv
import io
import json
import re

import numpy as np
import pytest

from paceline.config import loading
from paceline.errors import PacelineError
from tests.records import record

LABELS = 'multi_task_label_name { name: "side" } multi_task_label_name { name: "shade" dtype: "int64" }'
CURRENT = f"""
model {{
  extractor: "mobilenet_v2"
  multi_task_label {{ name: "side" num: 2 }}
  multi_task_label {{ name: "shade" num: 3 starts_from: 1 loss_config: "cross_entropy" }}
}}
train_config {{
  num_steps: 60 learning_rate: 0.01 eval_while_training: true from_classification_checkpoint: "run"
}}
train_input_reader {{
  tf_record_input_reader {{ input_path: "train" }}
  batch_size: 16 image_height: 8 image_width: 8 image_channels: 3 prefetch_queue_capacity: 9
  {LABELS}
}}
eval_input_reader {{
  tf_record_input_reader {{ input_path: "eval.record" }}
  batch_size: 8 image_height: 8 image_width: 8 image_channels: 3
  {LABELS}
}}
"""
OLDER = CURRENT.replace(LABELS, 'multi_task_label_name: "side" multi_task_label_name: "shade"').replace(
    "batch_size: 8", ""
)


def records(count, seed):
    """One half of a picture is lit, in one of three colours."""
    chance, made = np.random.default_rng(seed), []
    for i in range(count):
        side, shade, pixels = i % 2, i % 3, chance.integers(0, 40, (8, 8, 3), np.uint8)
        pixels[:, 4 * side : 4 * side + 4, shade] += 200
        made.append(record(input=[pixels.tobytes()], side=[side + 1], shade=[shade + 1]))
    return b"".join(made)


@pytest.fixture
def pipeline(tmp_path):
    (tmp_path / "train").mkdir()
    for name, count in (("train/a", 48), ("train/b", 49), ("eval.record", 18)):
        (tmp_path / name).write_bytes(records(count, count))

    def write(text):
        (tmp_path / "pipeline.config").write_text(text)
        return tmp_path / "pipeline.config"

    return write


@pytest.mark.parametrize("text", [CURRENT, OLDER], ids=["current", "older"])
def test_it_trains_resumes_and_predicts_in_the_users_label_numbers(
    pipeline, text, tmp_path, command, stop_at
):
    path = pipeline(text)
    code, out, notices = command("train", path, "--json", "--out", tmp_path / "whole")
    whole = json.loads(out)
    assert (code, whole["steps"], whole["valid"]["rows"]) == (0, 60, 18)
    assert "nearest encoder, cnn" in notices and notices.count("prefetch_queue_capacity") == 1
    log = [json.loads(line) for line in (tmp_path / "whole/metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in log if line["split"] == "valid"] == [*range(7, 60, 7), 60]

    with stop_at(25):
        assert command("train", path)[0] == 130
    resumed = json.loads(command("train", path, "--json")[1])
    assert (resumed["resumed_from_step"], resumed["final_weights_sha256"]) == (
        25,
        whole["final_weights_sha256"],
    )

    rows = list(
        csv.DictReader(io.StringIO(command("predict", tmp_path / "run", tmp_path / "eval.record")[1]))
    )
    assert [row["side_predicted"] for row in rows] == ["1", "2"] * 9
    assert [row["shade_predicted"] for row in rows] == ["1", "2", "3"] * 6


def test_init_prints_yaml_that_trains_the_same_weights(pipeline, tmp_path, command):
    path = pipeline(CURRENT.replace("num_steps: 60", "num_steps: 5"))
    (tmp_path / "same.yaml").write_text(command("init", path)[1])
    first, second = (
        json.loads(command("train", source, "--json", "--out", tmp_path / source.stem)[1])
        for source in (path, tmp_path / "same.yaml")
    )
    assert first["final_weights_sha256"] == second["final_weights_sha256"]


@pytest.mark.parametrize(
    "label", ['num: 3 loss_config: "l2"', 'num: 3 loss_config: "l1"', "num: 3 apply_logits: false", "num: 0"]
)
def test_other_kinds_of_class_head_learn(pipeline, label, command):
    text = CURRENT.replace('num: 3 starts_from: 1 loss_config: "cross_entropy"', label)
    text = re.sub(r'multi_task_label \{ name: "side".*', "", text)
    assert (
        json.loads(command("train", pipeline(text), "--json")[1])["valid"]["heads"]["shade"]["accuracy"] == 1
    )


def test_a_distance_loss_with_one_output_regresses(pipeline):
    stated = loading.load(pipeline(CURRENT.replace("num: 2", 'num: 1 loss_config: "l1"')))
    assert stated.get("heads", "side") == {"type": "number", "loss": "l1", "layer": "linear"}


def test_a_label_outside_its_range_names_the_record(pipeline, command):
    code, _, message = command("train", pipeline(CURRENT.replace("num: 3", "num: 2")))
    assert code == 2
    assert re.search(r'a, record 3: .*"3", outside its declared range of 1 to 2', message)


def test_without_a_limit_training_stops_early(pipeline, command):
    code, out, notices = command("train", pipeline(CURRENT.replace("num_steps: 60", "")), "--json")
    assert code == 0 and "until early stopping" in notices
    assert json.loads(out)["steps"] < 7 * 1000


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_steps", "num_step", r'pipeline.config:8: unknown field "num_step". Did you mean "num_steps"'),
        ('extractor: "mobilenet_v2"', "ssd { num_classes: 3 }", "object-detection"),
        ("num_steps: 60", 'fine_tune_checkpoint: "model.ckpt"', "TensorFlow checkpoints cannot be read"),
        ("batch_size: 16 image_height: 8", "", "train_input_reader.image_height must be given"),
        ("mobilenet_v2", "vgg", 'no extractor "vgg"'),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(pipeline, old, new, message):
    with pytest.raises(PacelineError, match=message):
        loading.load(pipeline(CURRENT.replace(old, new)))
