"""The members that an ensemble can have, by their names in `blend.members`."""

import importlib
from typing import Any

from paceline.config.schema import Config
from paceline.rows.models.base import ArrayMember

# Each module has a `MEMBER`. Those that share a process are fitted in this order, the most gain for the
# time first.
MEMBERS = {
    "network": "paceline.rows.models.network.member",
    "linear": "paceline.rows.models.linear",
    "ridge": "paceline.rows.models.ridge",
    "trees": "paceline.rows.models.trees",
    "feature_trees": "paceline.rows.models.feature_trees",
    "deep_trees": "paceline.rows.models.deep_trees",
    "extra_trees": "paceline.rows.models.extra_trees",
}


def get_member(name: str) -> Any:
    """Import and return a kind of ensemble member, such as the network or the trees."""
    return importlib.import_module(MEMBERS[name]).MEMBER


def array_members(config: Config) -> list[ArrayMember]:
    """Return the run's members that a child process fits, in the order in which it does."""
    members = (get_member(name) for name in MEMBERS if name in config.blend.members)
    return [member for member in members if isinstance(member, ArrayMember)]
