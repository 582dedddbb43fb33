"""The events that a check can act on."""

from typing import Any, NamedTuple


class Step(NamedTuple):
    """What one script did to one name."""

    server: Any
    packet: Any
    script: str  # Such as "acquire", in any format.
    arguments: list[bytes]
    name: str
    changes: dict  # By id, a claim's record before and after. Either may be `None`.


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

    def failed(self, process, since, error):
        """A call of the library that began at `since` has raised `error`."""

    def finished(self):
        """All clients are gone, and more than a minute has passed since the last request."""
