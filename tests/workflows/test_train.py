"""Opening a request to train."""

import hashlib

from paceline.config import loading
from paceline.workflows.train import open_request


def test_a_new_folder_reads_with_the_encodings_that_its_config_brings(tmp_path):
    """An audit repeats a run in a new folder, and must read the text as that run did."""
    rows = "".join(f"Это очень вкусная еда и быстрая доставка {i},{i % 2}\n" for i in range(40))
    (file := tmp_path / "train.csv").write_bytes(f"body,y\n{rows}".encode("cp1251"))
    digest = hashlib.sha256(file.read_bytes()).hexdigest()

    def read_with(recorded):
        user_config = loading.load({"data": {"train": str(file)}, "heads": ["y"]})
        user_config.encodings = recorded
        return open_request(user_config, str(tmp_path / "run"), False).dataset.encodings()

    assert read_with({}) != {digest: "koi8-r"}
    assert read_with({digest: "koi8-r"}) == {digest: "koi8-r"}
