"""What the nemesis did, and to whom. The checker excuses nothing that is not recorded here."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple


class Span(NamedTuple):
    """A stretch of time, for some workers and some names. `None` stands for all."""

    began: float
    ended: float
    workers: frozenset | None = None
    names: Container | None = None
    recovery: float = 0  # It goes on until a worker is served again, but at most this much longer.

    def touches(self, attempt):
        return (self.workers is None or attempt.worker in self.workers) and (
            self.names is None or attempt.name in self.names
        )


class Rollback(NamedTuple):
    """A server went back in time: it kept all from before `kept`, and none from after `lost`."""

    kept: float
    lost: float
    crashed: float
    names: Container | None = None

    def touches(self, attempt):
        return self.names is None or attempt.name in self.names


@dataclass
class Harm:
    faults: list[tuple[str, Span]] = field(default_factory=list)
    outages: list[Span] = field(default_factory=list)  # Requests may have gone unanswered.
    deafness: list[Span] = field(default_factory=list)  # The primary lacked their subscription.
    rollbacks: list[Rollback] = field(default_factory=list)
    resumptions: list[Span] = field(default_factory=list)  # In each, a grant is promised.
    evictions: list[Span] = field(default_factory=list)  # A server announced that of a name's key.
