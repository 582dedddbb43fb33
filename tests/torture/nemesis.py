"""Breaks one thing at a time, and mends it."""

import contextlib
import threading
import time
from time import monotonic as now

from tests.support.servers import ignoring_errors
from tests.torture.client_faults import ClientFaults
from tests.torture.harm import Harm, Span
from tests.torture.server_faults import ServerFaults

MINOR = (*ClientFaults.KINDS, *ServerFaults.KINDS)
MINOR_PER_MAJOR = 6
LONGEST_REPAIR = 90
STALL = 0.25


class Nemesis:
    """Major faults restart a primary, replace it or part it from a replica."""

    def __init__(self, world, dice):
        self.world, self.dice, self.harm = world, dice, Harm()
        self._on_clients = ClientFaults(world, dice, self.harm)
        self._on_servers = ServerFaults(world, dice, self.harm)

    def strike_for(self, seconds):
        end, deployment = now() + seconds, self.world.deployment
        major = self._deck(deployment.server_faults)
        applies = {"late_write": deployment.fenced, "job_request": deployment.has_jobs}
        minor = self._deck([kind for kind in MINOR if applies.get(kind, True)])
        while now() < end:
            self.strike(next(major))
            began, count = now(), 0
            while now() < end and (count < MINOR_PER_MAJOR or not self._repaired(began)):
                self.strike(next(minor))
                count += 1

    def strike(self, kind):
        began = now()
        while kind not in MINOR and not self._repaired(began):
            time.sleep(0.2)
        time.sleep(self.dice.uniform(0.3, 1.2))
        began = now()
        worker = getattr(
            self._on_clients if kind in ClientFaults.KINDS else self._on_servers, kind
        )()
        workers = None if worker is None else frozenset([worker])
        self.harm.faults.append((kind, Span(began, now(), workers)))
        if kind not in MINOR:  # Or the next fault would excuse a name that this one left stuck.
            self.world.await_grants(patience=12)

    @contextlib.contextmanager
    def noting_stalls(self):
        """The proxies run in this process, so if a busy machine stalls it, that is an outage."""

        def watch():
            last = now()
            while not over.wait(0.02):
                before, last = last, now()
                if last - before > STALL:
                    self.harm.outages.append(Span(before, last))

        over = threading.Event()
        (thread := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _repaired(self, since):
        assert now() < since + LONGEST_REPAIR, "the servers did not get over the last fault"
        return ignoring_errors(self.world.deployment.whole)()

    def _deck(self, kinds):
        """Dealt from a deck, so that even a short run sees many kinds."""
        while True:
            yield from self.dice.sample(kinds, len(kinds))
