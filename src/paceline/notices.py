"""Things that the user should know but that do not stop the work.

They go through the standard `paceline` logger, so a program can filter or silence them.
"""

import logging

logger = logging.getLogger("paceline")


def inform(message: str) -> None:
    """Report a choice that Paceline made."""
    logger.info(message)


def warn(message: str) -> None:
    """Report something that may be a fault."""
    logger.warning(message)
