"""When a fault kept a process from being served."""

import math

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
        return end - start - sum(self._gaps(start, end))

    def longest_calm(self, start, end):
        return max(self._gaps(start, end), default=0.0)

    def _gaps(self, start, end):
        for a, b in sorted(self._shared + self._spans):
            if start < min(a, end):
                yield min(a, end) - start
            start = max(start, b + RECOVERY)
        if start < end:
            yield end - start
