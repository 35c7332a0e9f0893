"""Things that the user should know but that do not stop the work.

They go through the standard `paceline` logger, so a program can filter or silence them.
"""

import contextlib
import logging
from collections.abc import Iterator

logger = logging.getLogger("paceline")


def inform(message: str) -> None:
    """Report a choice that Paceline made."""
    logger.info(message)


def warn(message: str) -> None:
    """Report something that may be a fault."""
    logger.warning(message)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For work that is only a trial, and whose notices would come again."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
