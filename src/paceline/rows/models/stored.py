"""The fitted arrays of an ensemble's members, and the files that hold them in a model's folder."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import safetensors.numpy

from paceline.rows.columns.features import Tensors
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.run.saved import MEMBER_LIST, SavedModel

ARRAYS = "members.safetensors"


@dataclass(frozen=True)
class FittedMember:
    """One member fitted for one head. It predicts the mean of the fits that `fits` selects."""

    name: str
    head: str
    tensors: Tensors
    fits: Sequence[int]


@dataclass(frozen=True)
class StoredEnsemble:
    """A saved model, from which each member loads its own part."""

    saved: SavedModel
    preprocessor: Preprocessor

    @cached_property
    def fitted(self) -> list[FittedMember]:
        """The members that are stored as arrays."""
        if MEMBER_LIST not in self.saved.files:
            return []
        members = [FittedMember(tensors={}, **entry) for entry in json.loads(self.saved.files[MEMBER_LIST])]
        for key, array in safetensors.numpy.load(self.saved.files[ARRAYS]).items():
            index, _, name = key.partition("/")
            members[int(index)].tensors[name] = array
        return members


def to_files(members: Sequence[FittedMember]) -> dict[str, bytes]:
    """Serialize fitted members into the files of a model folder."""
    if not members:
        return {}
    listing = [{"name": member.name, "head": member.head, "fits": list(member.fits)} for member in members]
    arrays = {
        f"{i}/{name}": array for i, member in enumerate(members) for name, array in member.tensors.items()
    }
    return {MEMBER_LIST: json.dumps(listing).encode(), ARRAYS: safetensors.numpy.save(arrays)}
