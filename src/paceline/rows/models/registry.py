"""The members that an ensemble can have beside the network, by their names in `blend.members`."""

import importlib

from paceline.config.blend import NETWORK
from paceline.config.inputs import needs_frozen_features
from paceline.config.schema import Config
from paceline.rows.columns.registry import HEADS
from paceline.rows.models.base import Member

# Each module has a `MEMBER`. They are fitted in this order, the fastest first.
MEMBERS = {
    "linear": "paceline.rows.models.linear",
    "trees": "paceline.rows.models.trees",
}


def get_member(name: str) -> Member:
    """Import and return a kind of ensemble member, such as the trees or the linear model."""
    return importlib.import_module(MEMBERS[name]).MEMBER


def other_members(config: Config) -> list[Member]:
    """Return the configured members other than the network, in the order in which they are fitted."""
    return [get_member(name) for name in MEMBERS if name in config.blend.members]


def needs_network(config: Config) -> bool:
    """Return whether a run has a network: as a member, to write text, or to hold a pretrained encoder."""
    writes_text = not all(HEADS[head.type].is_blended for head in config.heads.values())
    return NETWORK in config.blend.members or writes_text or needs_frozen_features(config.inputs)
