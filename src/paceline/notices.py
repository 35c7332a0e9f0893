"""Reports things that the user should know but that do not stop the work.

They go through the standard `paceline` logger, so a program can filter or silence them.
"""

import contextlib
import contextvars
import logging
from collections.abc import Iterator

logger = logging.getLogger("paceline")
_collected = contextvars.ContextVar[list[str] | None]("warnings", default=None)


def inform(message: str) -> None:
    """Report a choice that Paceline made."""
    logger.info(message)


def warn(message: str) -> None:
    """Report something that may be a problem."""
    if (collected := _collected.get()) is None:
        logger.warning(message)
    else:
        collected.append(message)


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """Suppress notices within the block, for trial work whose notices would be repeated later."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextlib.contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Gather the warnings of the block in a list, in place of reporting or silencing them."""
    token = _collected.set(warnings := list[str]())
    try:
        yield warnings
    finally:
        _collected.reset(token)
