"""The `check` and `init` commands. Neither imports torch."""

from paceline.config.reference import to_commented_yaml
from paceline.config.user_config import UserConfig
from paceline.families import family_of
from paceline.run.family import Inspection, plan_config


def check_data(user_config: UserConfig, head: int = 0) -> Inspection:
    """Read the configured data, and report its columns, its problems and its first `head` rows."""
    return family_of(user_config).check(user_config, head)


def render_commented_config(user_config: UserConfig) -> str:
    """Return the config that training would use, with its defaults filled in, as commented YAML."""
    family = family_of(user_config)
    return to_commented_yaml(plan_config(family, family.open(user_config)), left_out=family.foreign_sections)
