"""The default and the validation of an input's `compared_with` setting."""

from paceline.config.schema import Config
from paceline.config.user_config import UserConfig, Values, to_dotted_key
from paceline.errors import PacelineError, suggest


def comparison_defaults(names: list[str], most: int) -> Values:
    """Return defaults that compare each column with all earlier ones, if there are at most `most`.

    With more columns, the pairs would swamp the other inputs.
    """
    later = enumerate(names) if len(names) <= most else ()
    return {"inputs": {name: {"compared_with": names[:i]} for i, name in later if i}}


def check_compared(config: Config, user_config: UserConfig, name: str) -> None:
    """Raise if `compared_with` names anything but another input of the same type."""
    column, key = config.inputs[name], ("inputs", name, "compared_with")
    same_type = [
        other for other, settings in config.inputs.items() if settings.type == column.type and other != name
    ]
    for other in getattr(column, "compared_with", ()):
        if other not in same_type:
            raise PacelineError(
                f'{user_config.place(key)}: {to_dotted_key(key)} names "{other}", '
                f"which is not another {column.type} input. "
                + (suggest(other, same_type) if same_type else "Leave the setting out.")
            )
