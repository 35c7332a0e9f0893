from unittest.mock import Mock

import pytest

from paceline import PacelineError, storage


@pytest.fixture(params=["path", "file URL", "memory URL"])
def folder(request, tmp_path):
    prefix = {"path": "", "file URL": "file://", "memory URL": "memory:/"}[request.param]
    yield (folder := f"{prefix}{tmp_path}/folder")
    storage.remove_files(folder, storage.list_files(folder))


def test_files_are_written_listed_read_and_removed(folder):
    assert storage.list_names(folder) == storage.list_files(folder) == []
    for name in ("b.txt", "a/deep/c.txt"):
        storage.write(f"{folder}/{name}", name.encode())
    assert storage.list_names(folder) == ["a", "b.txt"]
    assert storage.list_files(folder) == ["a/deep/c.txt", "b.txt"]
    assert storage.is_folder(f"{folder}/a") and storage.size(f"{folder}/b.txt") == 5
    with storage.open_binary(f"{folder}/a/deep/c.txt") as file:
        file.seek(2)
        assert file.read(4) == b"deep"
    storage.remove_files(folder, ["a/deep/c.txt", "absent"])
    assert storage.list_names(folder) == ["b.txt"]
    with pytest.raises(storage.NotFound, match=r"a/deep/c\.txt: there is no such file"):
        storage.read(f"{folder}/a/deep/c.txt")


def test_a_failed_write_keeps_the_old_content_and_leaves_nothing_behind(folder):
    storage.write(f"{folder}/file", b"old")
    with pytest.raises(ZeroDivisionError), storage.open_atomic(f"{folder}/file") as file:
        file.write(b"new")
        file.flush()
        assert storage.read(f"{folder}/file") == b"old"
        raise ZeroDivisionError
    assert storage.read(f"{folder}/file") == b"old"
    assert storage.list_files(folder) == ["file"]
    assert not list(storage.cache_folder().rglob("uploads/*"))


def test_removal_does_not_read_a_name_as_a_pattern(folder):
    for name in ("run[12]", "run1"):
        storage.write(f"{folder}/{name}/file", b"")
    storage.remove_files(f"{folder}/run[12]", ["file"])
    assert storage.list_files(folder) == ["run1/file"]


def test_a_write_that_cannot_succeed_names_the_path(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PacelineError, match=f"{tmp_path}/file/inside: cannot write it"):
        storage.write(f"{tmp_path}/file/inside", b"")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/run: failed", "s3://bucket/run: failed"),
        ("https://token@host/a.csv?X-Amz-Signature=abc and more", "https://host/a.csv and more"),
        ("ftp://me@home:word@host/a", "ftp://host/a"),
        ("http://host:8000/a@b.csv", "http://host:8000/a@b.csv"),
        ("s3://bucket/me@work/run", "s3://bucket/me@work/run"),
    ],
)
def test_secrets_are_cut_from_urls_and_nothing_else_is(text, shown):
    assert storage.redact(text) == shown


def test_a_relative_path_starts_at_a_folder_or_a_url():
    assert storage.resolve("./a.csv", "s3://bucket/configs") == "s3://bucket/configs/a.csv"
    assert storage.resolve("../data/a.csv", "s3://bucket/configs") == "s3://bucket/data/a.csv"
    assert storage.resolve("/data/a.csv", "s3://bucket/configs") == "/data/a.csv"
    assert storage.resolve("../a.csv", "/data/configs") == "/data/a.csv"


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    def absent(location):
        raise ImportError

    monkeypatch.setattr("fsspec.core.url_to_fs", absent)
    with pytest.raises(PacelineError, match=r'pip install "\.\[gcs\]"'):
        storage.read("gs://bucket/a.csv")


@pytest.mark.parametrize(("error", "attempts"), [(OSError, 3), (PermissionError, 1), (KeyboardInterrupt, 1)])
def test_only_a_passing_error_is_retried(error, attempts, monkeypatch):
    monkeypatch.setattr(storage.remote, "RETRY_WAITS", (0, 0))
    operation = Mock(side_effect=error)
    with pytest.raises(KeyboardInterrupt if error is KeyboardInterrupt else PacelineError):
        storage.remote.run("read", "memory://file", operation)
    assert operation.call_count == attempts
