"""Durations as people type them: `90`, `1.5s`, `10m`, `1h30m`."""

import argparse
import re

_UNITS = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*"


def seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        text = text.strip().lower()
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise argparse.ArgumentTypeError("must be a duration such as 90, 1.5s, 10m, 1h30m or 2d")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)
