"""The shapes that results take, and the statistics that they share."""

import math
import statistics
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

Row = dict[str, float]
Table = dict[str, Row]
Results = dict[str, Any]  # What `--out` saves.


class Plan(NamedTuple):
    rounds: int
    seconds: float
    warm_up: float


def percentile(ordered: Sequence[float], fraction: float) -> float:
    return ordered[max(math.ceil(fraction * len(ordered)) - 1, 0)]


def medians(rounds: Sequence[Row]) -> Row:
    return {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}


def spread(seconds: Sequence[float]) -> Row:
    return {"p50, ms": statistics.median(seconds) * 1e3, "longest, ms": max(seconds) * 1e3}


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    if value >= 100 or value % 1 == 0:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
