"""A call leaves nothing behind, no lease is longer than was asked for, and every key expires."""

from tests.simulation import journal, records
from tests.simulation.calls import SURVIVOR, is_left_behind, key_for
from tests.simulation.checks.base import Check
from tests.simulation.records import HOLDER, OFFER
from tests.simulation.truth import DATA

SETTLE_TIME = 0.1  # A quorum's release returns before the slower nodes have had theirs.
LONGEST_OFFER = 3.0
ROUNDING = 0.0021  # The foreign formats count in whole milliseconds.
IN_USE = (DATA, key_for(SURVIVOR), b"redlock:search", journal.KEY)  # To the very end.
REPLICAS = b"redlock:replicas"  # It lasts for days, but it too must have an expiry.


class Leftovers(Check):
    """The bounds on leases and offers are what limits the cost of a dead or frozen client."""

    def script_ran(self, step):
        now = step.server.keyspace.micros
        for id, (_, new) in step.changes.items():
            if new and new.status in (HOLDER, OFFER):
                short = new.status == OFFER or new.provisional
                call = self.truth.call_of[id]
                asked_for = call.period if is_left_behind(id) else call.longest_ttl
                most = LONGEST_OFFER if short else asked_for
                if (left := (new.ends - now) / 1e6) > most + ROUNDING + (
                    0 if short else self.truth.stepped_back
                ):
                    text = f"{id.decode()} was given {left:g} s, and not {most:g} s"
                    self.history.violation("leftover", step.name, text)

    def call_ended(self, call):
        self.world.scheduler.after(SETTLE_TIME, self._check_gone, call)

    def finished(self):
        for server in self.world.servers:
            kept = (*IN_USE, REPLICAS) if server.entry(REPLICAS)[1] else IN_USE
            if keys := [key for key in server.keys() if key not in kept]:  # noqa: SIM118
                self.history.violation("leftover", None, f"{server} still has {keys[:5]}")

    def _check_gone(self, call):
        process, truth = call.process, self.truth
        for id, name in call.claims.items():
            for server in truth.servers:
                if server.up and records.one(server, name, id):
                    excuses = {
                        "outage": process.outages.any(call.began, self.world.now),
                        "node frozen": server.frozen_until + SETTLE_TIME > call.began,
                        "server went back": truth.went_back(call.began),
                        "client closed": process in truth.closed,
                    }
                    text = f"{call} is over, and {server} still has {id.decode()}"
                    self.history.judge("leftover", name, text, excuses)
