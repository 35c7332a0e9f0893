"""From what the user stated and the data's shape to a whole config. Nothing here needs torch."""

from paceline import notices
from paceline.config.schema import Config
from paceline.rows.dataset import Sources


def plan(sources: Sources, preset: str | None = None, tell: bool = True) -> Config:
    """Each choice is told with the key that overrides it."""
    preset = preset or sources.stated.get("preset") or "balanced"
    if sources.is_language:
        from paceline.language.plan import plan_language

        config, choices = plan_language(sources, preset)
    else:
        from paceline.rows.plan import plan_rows

        config, choices = plan_rows(sources, preset)
    for choice in choices if tell else ():
        notices.inform(choice)
    for finding in sources.findings(config) if tell and sources.tables else ():
        if finding["column"] is None or finding["column"] in (
            *config.inputs,
            *config.heads,
        ):  # or it was left out
            notices.warn(finding["message"])
    return config
