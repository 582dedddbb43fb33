"""The rules that the simulation and the fault run share. Each adds its own slack and excuses."""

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
