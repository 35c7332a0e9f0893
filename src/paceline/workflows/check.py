"""The `check` and `init` verbs. Neither imports torch."""

from paceline.config.reference import commented
from paceline.config.user_config import Stated
from paceline.families import family_of
from paceline.run.family import Inspection, planned


def check_stated(stated: Stated, head: int = 0) -> Inspection:
    """`head` rows are shown as they were read."""
    return family_of(stated).check(stated, head)


def commented_config(stated: Stated) -> str:
    family = family_of(stated)
    return commented(planned(family, family.open(stated)), left_out=family.foreign_sections)
