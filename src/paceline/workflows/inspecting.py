"""`check` and `init` for stated settings. Neither imports torch."""

from typing import Any

from paceline.config.data import Data
from paceline.config.describing import commented
from paceline.config.loading import with_recipe
from paceline.config.stated import Stated
from paceline.config.validation import validate
from paceline.data.read import open_corpus
from paceline.rows.dataset import Sources
from paceline.workflows import planning
from paceline.workflows.check import check

_FOR_ROWS = ("inputs", "heads", "trunk", "pretrained", "calibrate")


def check_stated(stated: Stated, head: int) -> dict[str, Any]:
    data = validate(Data, stated.get("data") or {}, stated)
    if with_recipe(stated).get("language") is not None:
        return _check_corpus(data)
    inputs, heads = stated.get("inputs") or {}, stated.get("heads") or {}
    declared = {name: own["type"] for name, own in (inputs | heads).items() if own and "type" in own}
    return check(data, targets=list(heads), inputs=list(inputs), declared=declared, head=head)


def commented_config(stated: Stated) -> str:
    config = planning.plan(Sources(stated))
    return commented(config, left_out=_FOR_ROWS if config.language else ("language",))


def _check_corpus(data: Data) -> dict[str, Any]:
    corpus = open_corpus(data.train, data.read)
    counts = dict.fromkeys(("lines", "words", "characters"), 0)
    for block in corpus.blocks():
        counts["lines"] += block.count("\n") + (not block.endswith("\n"))
        counts["words"] += len(block.split())
        counts["characters"] += len(block)
    return {"source": corpus.name, "description": corpus.description, **counts}
