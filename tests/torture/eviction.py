"""The end of a run under memory pressure: a client in use tidies what the workers left pinned."""

import contextlib
import time
from typing import NamedTuple

import redlock_py
from redlock_py.stores.native.codec import key_of
from tests.torture.checks import progress
from tests.torture.harm import Span
from tests.torture.history import ALL_NAMES
from tests.torture.worker import MAX_TTL, connect

# A killed worker's longest lease, the tombstone that follows it, and the rest between searches.
TIDY_TIME = 20 + 50 + 15
NAME_OF = {key_of(b"redlock", name.encode()): name for name in ALL_NAMES}


class Eviction(NamedTuple):
    """The figures of a run under memory pressure."""

    keys: int
    lock_keys: int
    pinned: int  # When the workers had gone.
    tidy_time: float

    def __str__(self):
        return (
            f"{self.keys:,} keys evicted, {self.lock_keys:,} of them locks' keys, "
            f"{self.pinned:,} left pinned, {self.tidy_time:.0f} s of tidying"
        )


def finish(world, harm, brief):
    """Returns the figures and the violations. If `brief`, tombstones are not waited out."""
    deployment, pressure = world.deployment, world.pressure

    def leftovers(brief):
        servers = deployment.primaries()
        return [text for each in servers for text in progress.leftovers(each.redis, brief)]

    pinned, began = len(leftovers(False)), time.monotonic()
    url = deployment.url(world.hosts.get(len(world.workers) - 1))
    with contextlib.closing(connect(redlock_py, url)) as client:
        while (violations := leftovers(brief)) and time.monotonic() < began + TIDY_TIME:
            with client.lock("survivor", ttl=MAX_TTL):
                pass
            time.sleep(1)

    victims = [(at, NAME_OF[key]) for at, key in pressure.victims if key in NAME_OF]
    harm.evictions += [Span(at, at, names=frozenset([name])) for at, name in victims]
    if not victims:
        violations.append("no pressure: no idle lock's key was evicted, so the run proves nothing")
    if pressure.refused:
        violations.append(f"too much pressure: {pressure.refused} commands failed with OOM")
    return Eviction(pressure.evicted, len(victims), pinned, time.monotonic() - began), violations
