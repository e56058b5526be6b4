"""From UTC offsets to a time zone, so that future times follow daylight saving too."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd

# Many zones share their offsets; these are tried first for having the best-known names.
COMMON = ["America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "Europe/London"]
COMMON += ["Europe/Berlin", "Europe/Athens", "Australia/Sydney"]


def with_zone(wall: pd.DatetimeIndex, offsets: pd.TimedeltaIndex) -> pd.DatetimeIndex:
    """The times in a zone that has these offsets at these moments, or in UTC if there is none."""
    moments = (wall - offsets).tz_localize("UTC")
    if moments.hasnans:
        return moments
    if offsets.min() == offsets.max():
        return moments.tz_convert(datetime.timezone(offsets[0]))
    order = np.argsort(moments.asi8, kind="stable")
    changes = np.flatnonzero(np.diff(offsets.asi8[order]))[:200]
    probes = order[np.concatenate([changes, changes + 1])]
    for zones in (lambda: COMMON, lambda: sorted(zoneinfo.available_timezones())):
        for zone in zones():
            if all(moments[at].tz_convert(zone).utcoffset() == offsets[at] for at in probes):
                return moments.tz_convert(zone)
    return moments


def zone_name(times: pd.DatetimeIndex) -> str | None:
    """The zone of the times, as a string that pandas takes back."""
    if isinstance(times.tz, datetime.timezone):
        return f"{times[-1]:%z}"
    return getattr(times.tz, "key", None)
