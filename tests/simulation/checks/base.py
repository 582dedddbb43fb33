"""The events that a check can act on."""

from typing import Any, NamedTuple

from tests.simulation.calls import is_left_behind
from tests.simulation.records import HOLDER


class Step(NamedTuple):
    """What one script did to one name."""

    server: Any
    packet: Any
    script: str  # Such as "acquire", in any format.
    arguments: list[bytes]
    name: str
    changes: dict  # By id, a claim's record before and after. Either may be `None`.
    reply: Any

    @property
    def now(self):
        """On the server's clock, in microseconds."""
        return self.server.keyspace.micros

    @property
    def tag(self):
        return self.reply[0] if isinstance(self.reply, list) and self.reply else None

    def began(self):
        """The holds that it has granted, by id."""
        return {
            id: new
            for id, (old, new) in self.changes.items()
            if new
            and new.status == HOLDER
            and not (old and old.status == HOLDER and old.number == new.number)
            and not is_left_behind(id)
        }

    def ended(self):
        """The holds that it has ended before their time, by id."""
        return {
            id: old
            for id, (old, new) in self.changes.items()
            if old and old.status == HOLDER and old.ends > self.now and not new
        }


class Check:
    """A subclass overrides the events that it needs."""

    def __init__(self, world, truth, history):
        self.world = world
        self.truth = truth
        self.history = history

    def script_ran(self, step):
        pass

    def write_applied(self, server, id):
        pass

    def call_began(self, call):
        pass

    def entered(self, tenure):
        pass

    def leaving(self, tenure):
        """The last release is about to be called."""

    def released(self, tenure, error):
        """It has returned, or raised `error`."""

    def call_ended(self, call):
        pass

    def write_began(self, write):
        pass

    def write_ended(self, write, error):
        pass

    def force_began(self, force):
        pass

    def returned(self, call, result):
        """A call of the second workload has its result, which may be a `LockLost`."""

    def run_ended(self, tenure, succeeded):
        """The block of a `once` is about to be left."""

    def term_began(self, tenure, term):
        pass

    def leader_seen(self, call, leader):
        """`watch()` has yielded."""

    def detach_began(self, transfer):
        pass

    def rate_step(self, step):
        """A server has applied a `RateStep`."""

    def spend_began(self, call):
        pass

    def spend_ended(self, call, passed):
        """It has returned."""

    def settle_began(self, call, costs):
        pass

    def settle_ended(self, call, costs):
        """It has returned."""

    def pause_ended(self, call, name, seconds):
        """It has returned."""

    def failed(self, process, since, error):
        """A call of the library that began at `since` has raised `error`."""

    def finished(self):
        """All clients are gone, and more than a minute has passed since the last request."""
