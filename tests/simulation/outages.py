"""When a fault kept a process from being served."""

import math

from tests.checks import gaps, longest_gap

RECOVERY = 0.25  # An outage counts for this much longer than its cause.


class Outages:
    """Spans of true time, which may overlap. Those of `shared` count too."""

    def __init__(self, shared=None):
        self._spans = []
        self._shared = shared._spans if shared else []

    def add(self, start, end=math.inf):
        """Returns the span, as a list whose end the caller may set later."""
        self._spans.append(span := [start, end])
        return span

    def any(self, start, end):
        start -= RECOVERY
        return any(a <= end and b >= start for a, b in reversed(self._shared + self._spans))

    def any_own(self, start, end):
        return any(a <= end and b >= start - RECOVERY for a, b in reversed(self._spans))

    def total(self, start, end):
        return end - start - sum(b - a for a, b in gaps(start, end, self._with_recovery()))

    def longest_calm(self, start, end):
        return longest_gap(start, end, self._with_recovery())

    def _with_recovery(self):
        return [(a, b + RECOVERY) for a, b in self._shared + self._spans]
