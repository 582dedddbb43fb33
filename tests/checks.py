"""The rules that the simulation and the fault run share. Each adds its own slack and excuses."""

import bisect
import math
from typing import NamedTuple


class Need(NamedTuple):
    """How a claim takes up room."""

    mode: str = "exclusive"  # Or "read", or "permit".
    permits: int = 1
    limit: int = 1

    def fits(self, others):
        if self.mode == "exclusive" or any(other.mode != self.mode for other in others):
            return not others
        return self.mode == "read" or sum(o.permits for o in others) + self.permits <= self.limit


class TokenOrder:
    """A name's token must be above those of all grants made before it was asked for."""

    def __init__(self):
        self._highest = [(-math.inf, 0, None)]  # (entered, token, id) for each new highest.

    def add(self, asked, entered, token, id=None):
        """Add grants as they enter. Returns the earlier one that this fails to exceed, if any."""
        earlier = self._highest[bisect.bisect(self._highest, (asked,)) - 1]
        if token > self._highest[-1][1]:
            self._highest.append((entered, token, id))
        return earlier if token <= earlier[1] else None


def gaps(began, ended, spans):
    """The stretches between `began` and `ended` that no span covers. Spans may overlap."""
    for start, end in sorted(span[:2] for span in spans):
        if began < min(start, ended):
            yield began, min(start, ended)
        began = max(began, end)
    if began < ended:
        yield began, ended


def longest_gap(began, ended, spans):
    return max((end - start for start, end in gaps(began, ended, spans)), default=0.0)
