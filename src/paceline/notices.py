"""Reports things that the user should know but that do not stop the work.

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
    """Report something that may be a problem."""
    logger.warning(message)


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """Suppress notices within the block, for trial work whose notices would be repeated later."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
