"""A plain model of rate limiters: the list of all that a server has done for a name.

The list is in the server's journal. Times are true times, so no step of a clock moves them.
"""

import itertools
import math
from typing import Any, NamedTuple

from tests.simulation import journal

ROUNDING = 3e-6  # Servers count in whole microseconds.


class Event(NamedTuple):
    """A "grant", "extra", "refund", "pause", "place" or "clear"."""

    kind: str
    made: float
    errand: Any
    call: Any
    window: tuple | None = None
    permits: int = 0  # Negative for a refund, and 0 for a place that is left.
    begins: float = 0.0  # When the permits may be used.
    ends: float = 0.0  # When they come back, or the pause or the place ends.
    stamp: tuple | None = None  # A grant's, and its refund's.
    ticket: int = 0  # A place's.
    unmatched: bool = False  # The server does not know this refund's grant.


class Quota:
    """What counts of one name on one server now."""

    def __init__(self, server, name, since, clock_steps):
        self.spent, self.pauses, self.places = [], [], {}
        self._refunds = {}
        cleared, times = False, []
        for event in reversed(journal.read(server, name).values()):
            if event.made < since:
                break
            times.append(event.made)
            if event.kind == "place":
                self.places.setdefault((event.call, event.window), event)
            elif cleared := cleared or event.kind == "clear":
                continue
            elif event.kind == "refund":
                self._refunds.setdefault((event.call, event.window, event.stamp), []).append(event)
            else:
                (self.pauses if event.kind == "pause" else self.spent).append(event)
        self._delays = [(when, min(seconds, _gap(times, when))) for when, seconds in clock_steps]

    def stepped(self, since):
        """What steps of the server's clock have cost since then.

        The name's own clock never goes back, so each costs at most the time between two requests.
        """
        return sum(seconds for when, seconds in self._delays if when >= since)

    def paused(self, at, late=lambda event: 0.0):
        return any(each.ends + late(each) > at for each in self.pauses)

    def out(self, window, at, late=lambda event: 0.0):
        """The permits that have not come back by then, if each is `late` by so much."""
        total = 0
        for event in self.spent:
            if event.window == window and event.ends + late(event) > at:
                refunds = self._refunds.get((event.call, window, event.stamp), ())
                # Permits that are overdue cannot be given back.
                in_time = (each for each in refunds if each.made < event.ends + ROUNDING)
                total += max(event.permits + sum(each.permits for each in in_time), 0)
        return total

    def set_aside(self, window, at, call, ticket):
        """The places of others that have arrived no later, as a list."""
        return [
            each
            for each in self.places.values()
            if each.window == window and each.permits and each.call is not call
            if each.ends + self.stepped(each.made) + ROUNDING > at
            if each.ticket <= (ticket or math.inf)
        ]

    def unmatched_refunds(self, window, since):
        """The permits that were given back for grants which this server does not know."""
        return -sum(
            each.permits
            for refunds in self._refunds.values()
            for each in refunds
            if each.window == window and each.unmatched and each.made >= since
        )

    def counts_from(self, window):
        """By `id`. A window keeps its order, so none counts from sooner than one before it."""
        events = [each for each in reversed(self.spent) if each.window == window]
        times = itertools.accumulate((each.begins for each in events), max)
        return dict(zip(map(id, events), times, strict=True))


class Quotas:
    """The model, and by how much the docs let it be late."""

    def __init__(self, world, truth):
        self._world, self._truth = world, truth

    def of(self, server, name):
        horizon = self._truth.rate_horizon + self._truth.stepped_back
        return Quota(server, name, self._world.now - horizon, self._truth.clock_steps)

    def lateness(self, quota, window):
        """For each excuse, how late it lets permits be. Each includes those before it."""
        _, per, _ = window
        exact = self._truth.exact_grants
        counts_from = quota.counts_from(window)
        crowded = len(counts_from) >= exact

        def behind(event):
            return counts_from[id(event)] - event.begins if event.window else 0.0

        def merged(event):
            return behind(event) + (per / exact if crowded and event.window else 0.0)

        return {
            "it counts from a grant that was made ahead": behind,
            "late by up to 1% of per": merged,
            "the clock stepped back": lambda event: merged(event) + quota.stepped(event.made - per),
        }


def _gap(times, when):
    before = max((each for each in times if each < when), default=-math.inf)
    return min((each for each in times if each > when), default=math.inf) - before
