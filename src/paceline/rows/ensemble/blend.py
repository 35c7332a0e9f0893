"""An ensemble as a predictor. Each member's logits are `HEAD/MEMBER`, and postprocessing combines them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.features import Features, Tensors
from paceline.rows.columns.imputation import Imputer, input_columns
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.models.registry import get_member
from paceline.run.saved import MEMBER_LIST

ARRAYS = "members.safetensors"


@dataclass(frozen=True)
class FittedMember:
    """One member fitted for one head. It predicts the mean of the fits that `fits` selects."""

    name: str
    head: str
    tensors: Tensors
    fits: Sequence[int]

    def scores(self, features: Features, width: int) -> np.ndarray:
        """Return `width` logits for each row. A single binary logit is split between the two classes."""
        logits = get_member(self.name).predict(self.tensors, features, self.fits)
        return logits if logits.shape[1] == width else np.c_[-logits, logits] / 2

    def trimmed(self) -> "FittedMember":
        """Return a copy that keeps only what the selected fits need, for saving."""
        tensors, fits = get_member(self.name).select_fits(self.tensors, self.fits)
        return replace(self, tensors=tensors, fits=fits)


@dataclass(frozen=True)
class Ensemble:
    """A predictor that returns the outputs of the network and of every other member."""

    network: Predictor | None
    """The network, or None if no head needs it."""
    members: Sequence[FittedMember]
    preprocessor: Preprocessor
    imputer: Imputer | None = None

    def __call__(self, batch: Dense) -> Dense:
        return self.imputer.predict(self._predict, batch) if self.imputer else self._predict(batch)

    def _predict(self, batch: Dense) -> Dense:
        outputs = self.network(batch) if self.network else {}
        if self.members:
            features = self.preprocessor.features(batch | outputs)
            for member in self.members:
                width = self.preprocessor.heads[member.head].width()
                outputs[f"{member.head}/{member.name}"] = member.scores(features, width)
        for name, head in self.preprocessor.heads.items():
            # It is read from the inputs, so that it follows when a time is imputed or shuffled.
            if trend := getattr(head, "trend", None):
                column = input_columns(self.preprocessor)[trend["column"]]["numbers"].start
                outputs[f"{name}/trend"] = batch["numbers"][:, column, 1:2].astype(float) * trend["slope"]
        return outputs


def to_files(members: Sequence[FittedMember]) -> dict[str, bytes]:
    """Serialize fitted members into the files of a model folder."""
    if not members:
        return {}
    listing = [{"name": member.name, "head": member.head, "fits": list(member.fits)} for member in members]
    arrays = {
        f"{i}/{name}": array for i, member in enumerate(members) for name, array in member.tensors.items()
    }
    return {MEMBER_LIST: json.dumps(listing).encode(), ARRAYS: safetensors.numpy.save(arrays)}


def from_files(files: Mapping[str, bytes]) -> list[FittedMember]:
    """Load the fitted members from the files of a model folder."""
    if MEMBER_LIST not in files:
        return []
    listing, arrays = json.loads(files[MEMBER_LIST]), safetensors.numpy.load(files[ARRAYS])
    tensors: list[Tensors] = [{} for _ in listing]
    for key, array in arrays.items():
        index, _, name = key.partition("/")
        tensors[int(index)][name] = array
    return [
        FittedMember(tensors=member_tensors, **entry)
        for entry, member_tensors in zip(listing, tensors, strict=True)
    ]
