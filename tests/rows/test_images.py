import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import paceline
from paceline.data.cells import images as pictures
from paceline.rows.analysis import example_row
from paceline.rows.columns.inputs import image as images
from tests import samples

LEARNING = {"epochs": 8, "optimizer": {"type": "adamw", "lr": 0.02}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / "cache"))
    return Path(samples.write_pictures(tmp_path / "pictures"))


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each picture that is decoded."""
    calls, fitted = [], pictures.resize_image
    monkeypatch.setattr(pictures, "resize_image", lambda *arguments: calls.append(1) or fitted(*arguments))
    return calls


@pytest.mark.parametrize("encoder", ["cnn", "resnet"])
def test_a_folder_for_each_class_trains_past_stray_files(folder, tmp_path, encoder):
    for stray in (".DS_Store", "red/.DS_Store", "red/._0.png", "blue/Thumbs.db"):
        (folder / stray).write_bytes(b"\0\1")
    config = samples.picture_config(str(folder), **LEARNING)
    config["inputs"]["image"]["encoder"]["type"] = encoder
    paceline.train(config, out=tmp_path / "run")
    scores = paceline.load(tmp_path / "run").evaluate(folder)
    assert (scores["rows"], scores["heads"]["label"]["accuracy"]) == (36, 1)


def test_paths_bytes_and_arrays_get_the_same_predictions(folder, tmp_path):
    paceline.train(samples.picture_config(str(folder)), out=tmp_path / "run")
    paths = [folder / label / "0.png" for label in samples.COLOURS]
    samples.write_csv(tmp_path / "a.csv", [{"image": path.relative_to(tmp_path)} for path in paths])
    pq.write_table(pa.table({"image": [path.read_bytes() for path in paths]}), tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", image=np.stack([Image.open(path) for path in paths]))
    model = paceline.load(tmp_path / "run")
    first, *others = (
        [row["label_confidence"] for row in model.predict(tmp_path / name)]
        for name in ("a.csv", "a.parquet", "a.npz")
    )
    assert len(set(first)) == 3 and others == [first, first]


def test_images_combine_with_text_and_numbers(folder, tmp_path):
    rows = samples.tickets(120)
    for i, row in enumerate(rows):
        colour = list(samples.COLOURS)[i % 3]
        row |= {"photo": f"pictures/{colour}/{i % 12}.png", "colour": colour}
    config = {"data": {"train": samples.write_csv(tmp_path / "a.csv", rows)}, "preset": "fast"}
    run = paceline.train(
        config | {"inputs": ["photo", "body", "size", "plan"], "heads": ["colour", "team", "hours"]},
        out=tmp_path / "run",
    )
    heads = run.valid["heads"]
    assert heads["colour"]["accuracy"] == 1 and heads["team"]["accuracy"] > 0.9 and heads["hours"]["r2"] > 0.7


def test_a_corrupt_picture_is_named_before_step_one_and_skipped_only_if_allowed(folder, tmp_path, command):
    (folder / "red/3.png").write_bytes((folder / "red/3.png").read_bytes()[:100])
    arguments = ["train", folder, "--target", "label", "--out", tmp_path / "run", "train.steps=1"]
    code, _, message = command(*arguments)
    assert code == 2 and "red/3.png" in message and "data.max_bad_rows" in message
    assert not (tmp_path / "run/checkpoints").exists()
    code, _, notices = command(*arguments, "data.max_bad_rows=0.1")
    assert code == 0 and "1 unusable row skipped" in notices and "red/3.png" in notices


def test_the_number_of_decoding_and_prefetching_threads_changes_nothing(folder, tmp_path, monkeypatch):
    hashes = set()
    for threads in (1, 4):
        monkeypatch.setenv("PACELINE_CACHE", str(tmp_path / f"cache-{threads}"))
        monkeypatch.setattr(images, "usable_cores", lambda threads=threads: threads)
        config, overrides = samples.picture_config(str(folder)), {"machine.prefetch": threads - 1}
        hashes.add(
            paceline.train(config, out=tmp_path / str(threads), overrides=overrides).final_weights_sha256
        )
    assert len(hashes) == 1


def test_the_cache_follows_the_pictures_and_their_size_but_not_dropout(folder, tmp_path, decoded):
    def entries_after(name, **overrides):
        paceline.train(
            samples.picture_config(str(folder), epochs=1), out=tmp_path / name, overrides=overrides
        )
        return sum(b"pixels" in index.read_bytes() for index in (tmp_path / "cache").rglob("index.json"))

    assert entries_after("first") == entries_after("dropout", **{"trunk.dropout": 0.4}) == 1
    assert entries_after("size", **{"inputs.image.size": 8}) == 2
    content = io.BytesIO()
    Image.new("RGB", (12, 12), "red").save(content, "PNG")
    (folder / "red/1.png").write_bytes(content.getvalue())
    assert entries_after("changed") == 3


def test_a_resumed_run_decodes_only_the_pictures_of_the_models_example(folder, tmp_path, decoded, stop_at):
    config = samples.picture_config(str(folder), epochs=5)
    with stop_at(18), pytest.raises(KeyboardInterrupt):
        paceline.train(config, out=tmp_path / "run")
    assert len(decoded) >= 36
    decoded.clear()
    assert paceline.train(config, out=tmp_path / "run").resumed_from_step == 18
    assert len(decoded) <= example_row.AVERAGED_IMAGES + 1


def test_a_changed_picture_is_a_different_run(folder, tmp_path, command):
    arguments = ["train", folder, "--target", "label", "--out", tmp_path / "run", "train.steps=1", "--json"]
    assert json.loads(command(*arguments)[1])["steps"] == 1
    (folder / "red/1.png").write_bytes((folder / "blue/1.png").read_bytes())
    code, _, message = command(*arguments)
    assert code == 2 and "data.train" in message
