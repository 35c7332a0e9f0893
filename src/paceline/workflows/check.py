"""The `check` and `init` commands. Neither imports torch."""

from paceline.config.reference import commented
from paceline.config.user_config import Stated
from paceline.families import family_of
from paceline.run.family import Inspection, planned


def check_stated(user_config: Stated, head: int = 0) -> Inspection:
    """Read the configured data, and report its columns, its problems and its first `head` rows."""
    return family_of(user_config).check(user_config, head)


def commented_config(user_config: Stated) -> str:
    """Return the config that training would use, with its defaults filled in, as commented YAML."""
    family = family_of(user_config)
    return commented(planned(family, family.open(user_config)), left_out=family.foreign_sections)
