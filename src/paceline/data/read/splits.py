"""Finds the training, validation and test data in a folder, by their usual names."""

import fnmatch
import os
import re

from paceline import storage
from paceline.data.read.files import IMAGE_SUFFIXES, is_stray
from paceline.data.read.formats import DATA_SUFFIXES
from paceline.errors import PacelineError, quote_all

_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev", "eval"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLER_WORDS = ("set", "data", "images", "imgs", "split", "public", "private")


def find_splits(source: str) -> dict[str, str] | None:
    """Return the locations of "train" and any "valid" and "test", or None if there are no such splits."""
    if source == "-" or not storage.is_folder(source):
        return None
    names = [name for name in storage.list_names(source) if not is_stray(name)]
    names_by_split: dict[str, list[str]] = {}
    for name in names:
        if (split := split_of(name)) and not name.lower().endswith(IMAGE_SUFFIXES):
            names_by_split.setdefault(split, []).append(name)
    unnamed = [name for name in names[:100] if not split_of(name)]
    others = [name for name in unnamed if storage.is_folder(storage.join(source, name))]
    has_table = any(name.lower().endswith(DATA_SUFFIXES) for name in names)
    if not names_by_split and len(others) == 1 and not has_table:
        return find_splits(storage.join(source, others[0]))  # archives and hubs wrap the splits in a folder
    if "train" not in names_by_split:
        return None
    if storage.is_folder(storage.join(source, names_by_split["train"][0])):
        folders = [*others, *(entries[0] for entries in names_by_split.values() if "." not in entries[0])]
        children = [
            f"{folder}/{child}"
            for folder in folders
            for child in storage.list_names(storage.join(source, folder))[:9]
        ]
        if are_classes([*names, *children]):
            return None
    splits = [split for split in ("train", "valid", "test") if split in names_by_split]
    return {split: _locate_split(source, names_by_split[split], names) for split in splits}


def are_classes(paths: list[str]) -> bool:
    """Return whether train/ is a class of vehicles: among many others, or beside one such as test_tube/."""
    folders = {path.partition("/")[0] for path in paths if "/" in path}
    splits = {split_of(folder) for folder in folders} - {None}
    if "train" in splits and sum(not split_of(folder) for folder in folders) > 2 * (len(splits) - 1):
        return True
    image_folders = {
        os.path.dirname(path) for path in paths if path.lower().endswith(IMAGE_SUFFIXES)
    } & folders
    words = {
        frozenset(re.findall(r"[a-z]{2,}", folder.lower())) - {*_SPLIT_BY_WORD, *_FILLER_WORDS}
        for folder in image_folders
    }
    has_table = any(path.lower().endswith(DATA_SUFFIXES) for path in paths)
    return "train" in map(split_of, image_folders) and len(words) > 1 and not has_table


def split_of(name: str) -> str | None:
    """Return the split that a file's name mentions, or None unless it mentions exactly one."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {_SPLIT_BY_WORD[word] for word in words if word in _SPLIT_BY_WORD}
    return splits.pop() if len(splits) == 1 else None


def _locate_split(folder: str, names: list[str], all_names: list[str]) -> str:
    """Return a split's file, or a pattern for its shards. A table wins over the images that it lists."""
    compression_suffix = re.compile(r"\.(gz|bz2|xz|zst|zip)$")
    names = [
        name for name in names if compression_suffix.sub("", name.lower()).endswith(DATA_SUFFIXES)
    ] or names
    if len(names) == 1:
        return storage.join(folder, names[0])
    patterns = {re.sub(r"\d.*\d|\d", "*", re.sub(r"-[0-9a-f]{16}\b", "-0", name)) for name in names}
    if len(patterns) > 1 or fnmatch.filter(all_names, min(patterns)) != names:
        raise PacelineError(
            f"{storage.redact(folder)}: {quote_all(names)} could each be the {split_of(names[0])} data. "
            "Name the files that you mean."
        )
    return storage.join(folder, patterns.pop())
