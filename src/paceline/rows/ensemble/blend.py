"""A blend as a predictor. Each member's scores are `HEAD/MEMBER`, and `decisions.py` mixes them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.features import Features, Tensors
from paceline.rows.columns.imputation import Imputer, input_columns
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.models.registry import MEMBERS
from paceline.run.saved import MEMBER_LIST

ARRAYS = "members.safetensors"


@dataclass(frozen=True)
class Member:
    """One member for one head, as the mean of some of its fits."""

    name: str
    head: str
    tensors: Tensors
    fits: Sequence[int]

    def scores(self, features: Features, width: int) -> np.ndarray:
        scores = MEMBERS[self.name].fitted().predict(self.tensors, features, self.fits)
        return scores if scores.shape[1] == width else np.c_[-scores, scores] / 2

    def trimmed(self) -> "Member":
        tensors, fits = MEMBERS[self.name].fitted().delivered(self.tensors, self.fits)
        return replace(self, tensors=tensors, fits=fits)


@dataclass(frozen=True)
class Blend:
    network: Predictor | None
    """None if no head needs it."""
    members: Sequence[Member]
    layout: Layout
    imputer: Imputer | None = None

    def __call__(self, batch: Dense) -> Dense:
        return self.imputer.predict(self._outputs, batch) if self.imputer else self._outputs(batch)

    def _outputs(self, batch: Dense) -> Dense:
        outputs = self.network(batch) if self.network else {}
        if self.members:
            features = self.layout.features(batch | outputs)
            for member in self.members:
                width = self.layout.heads[member.head].width()
                outputs[f"{member.head}/{member.name}"] = member.scores(features, width)
        for name, head in self.layout.heads.items():
            # It is read from the inputs, so that it follows when a time is imputed or shuffled.
            if trend := getattr(head, "trend", None):
                column = input_columns(self.layout)[trend["column"]]["numbers"].start
                outputs[f"{name}/trend"] = batch["numbers"][:, column, 1:2].astype(float) * trend["slope"]
        return outputs


def to_files(members: Sequence[Member]) -> dict[str, bytes]:
    if not members:
        return {}
    listing = [{"name": own.name, "head": own.head, "fits": list(own.fits)} for own in members]
    arrays = {f"{i}/{name}": array for i, own in enumerate(members) for name, array in own.tensors.items()}
    return {MEMBER_LIST: json.dumps(listing).encode(), ARRAYS: safetensors.numpy.save(arrays)}


def from_files(files: Mapping[str, bytes]) -> list[Member]:
    if MEMBER_LIST not in files:
        return []
    listing, arrays = json.loads(files[MEMBER_LIST]), safetensors.numpy.load(files[ARRAYS])
    tensors: list[Tensors] = [{} for _ in listing]
    for key, array in arrays.items():
        number, _, name = key.partition("/")
        tensors[int(number)][name] = array
    return [Member(tensors=own, **entry) for entry, own in zip(listing, tensors, strict=True)]
