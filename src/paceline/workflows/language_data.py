"""The passages that a language model is trained and scored on."""

from paceline.language.passages import Passage, split_off_tail
from paceline.rows.dataset import Sources


def whole_passage(sources: Sources, split: str) -> Passage:
    return Passage(sources.corpora[split], [sources.fingerprints[f"data.{split}"], sources.data.read.plain()])


def passages(sources: Sources, valid: float | str | None, tokenizer: str) -> dict[str, Passage]:
    found = {split: whole_passage(sources, split) for split in sources.corpora}
    if valid and not isinstance(valid, str):
        found["train"], found["valid"] = split_off_tail(found["train"], valid, by_lines=tokenizer != "char")
    return found
