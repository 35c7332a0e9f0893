"""Settings that overrule what Paceline detects about a file."""

from paceline.config.section import Section


class ReadOptions(Section):
    """How files are read. Whatever is left empty is detected for each file."""

    encoding: str | None = None
    """The text encoding, such as `utf-8`, `cp1252` or `gbk`."""
