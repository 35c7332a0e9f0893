"""Infer the time zone of a column of times, and convert instants to its local time."""

import datetime
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow

HOUR = 3_600
_CHECKED_TIMES = 200


def find_zone(instants: np.ndarray, offsets: np.ndarray) -> str | None:
    """Return a zone that has these offsets from UTC at these instants, or None. Both are in seconds."""
    distinct = np.unique(offsets)
    if len(distinct) == 1:
        hours, minutes = divmod(abs(int(distinct[0])) // 60, 60)
        return f"{'-' if distinct[0] < 0 else '+'}{hours:02}:{minutes:02}"
    if len(distinct) != 2 or np.ptp(distinct) > HOUR:
        return None
    # The times on both sides of each change of the clocks tell zones apart best.
    order = np.argsort(instants)
    changes = np.flatnonzero(np.diff(offsets[order]))[:_CHECKED_TIMES]
    spaced = np.linspace(0, len(order) - 1, _CHECKED_TIMES).astype(int)
    rows = order[np.concatenate([changes, changes + 1, spaced])]
    epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)
    try:
        times = [epoch + datetime.timedelta(seconds=instant) for instant in instants[rows].tolist()]
        expected_offsets = [datetime.timedelta(seconds=offset) for offset in offsets[rows].tolist()]
        for name in sorted(name for name in zoneinfo.available_timezones() if "/" in name):
            zone = zoneinfo.ZoneInfo(name)
            if all(
                t.astimezone(zone).utcoffset() == offset
                for t, offset in zip(times, expected_offsets, strict=True)
            ):
                return name
    except OverflowError:  # A placeholder date in the year 1 or 9999 overflows.
        pass
    return None


def to_local_time(instants: np.ndarray, zone: str) -> np.ndarray | None:
    """Return the zone's local times in seconds, or None if this machine does not know the zone."""
    whole_seconds = np.floor(instants)
    times = arrow.from_numpy(whole_seconds.astype(np.int64)).cast(pa.timestamp("s", zone))
    try:
        return arrow.to_numpy(pc.local_timestamp(times).cast(pa.int64())) + (instants - whole_seconds)
    except pa.ArrowInvalid:
        return None
