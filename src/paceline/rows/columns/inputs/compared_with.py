"""The `compared_with` of an input: its default, and its check."""

from paceline.config.schema import Config
from paceline.config.user_config import Stated, Values, dotted
from paceline.errors import PacelineError, suggest


def compared(names: list[str], most: int) -> Values:
    """Each with all before it. Beyond `most` columns, the pairs would swamp the other inputs."""
    later = enumerate(names) if len(names) <= most else ()
    return {"inputs": {name: {"compared_with": names[:i]} for i, name in later if i}}


def check_compared(config: Config, stated: Stated, name: str) -> None:
    own, key = config.inputs[name], ("inputs", name, "compared_with")
    alike = [
        other for other, settings in config.inputs.items() if settings.type == own.type and other != name
    ]
    for other in getattr(own, "compared_with", ()):
        if other not in alike:
            raise PacelineError(
                f'{stated.place(key)}: {dotted(key)} names "{other}", which is not another {own.type} input. '
                + (suggest(other, alike) if alike else "Leave the setting out.")
            )
