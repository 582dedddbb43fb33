"""Fair locks, readers, writers, permits and candidates are served in order of arrival."""

import math

from tests.simulation import records
from tests.simulation.calls import is_left_behind
from tests.simulation.checks.base import Check
from tests.simulation.records import HOLDER, WAITER

KINDS = {
    "f": "fair order",
    "r": "read/write order",
    "w": "read/write order",
    "s": "permit order",
    "e": "candidate order",
}
HEARTBEAT_LASTS = 3.0
LONG_OUTAGE = 0.9
RESUBSCRIBE_TIME = 1.0


class Order(Check):
    """Nobody enters past an earlier waiter, and no live waiter is dropped from the queue."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._arrived = {}  # By id and ticket: when the server first queued it so.
        self._returned = set()  # Those that have lost their record, and came back with a ticket.

    def script_ran(self, step):
        self._note_arrivals(step)
        if self.truth.quorum or step.server not in self.truth.servers:
            return
        for id, (old, new) in step.changes.items():
            if new and new.status != WAITER and (not old or old.status == WAITER):
                self._check_entry(step, id, old, new)
            elif old and old.status != HOLDER and not new:
                self._check_drop(step, id)

    def _note_arrivals(self, step):
        for id, (old, new) in step.changes.items():
            if new and new.status != HOLDER:
                if not old and (id, new.number) in self._arrived:
                    self._returned.add(id)
                self._arrived.setdefault((id, new.number), self.world.now)

    def _check_entry(self, step, id, old, new):
        if new.kind not in KINDS:
            return
        if is_left_behind(id) or self.truth.call_of[id].adopts:  # The same hold goes on.
            return
        ticket = old.number if old else new.number
        if not old and new.status == HOLDER:
            ticket, parent = int(step.arguments[4]), step.arguments[5]
            if parent != b"-":  # A writer that downgrades.
                return
        arrived = self._arrived.get((id, ticket), math.inf)
        for other, record in records.on_server(step.server, step.name).items():
            if record.status == WAITER and self._arrived[other, record.number] < arrived:
                text = f"{id.decode()} entered ahead of {other.decode()}"
                overtaken = other in self._returned and bool(self.truth.stepped_back)
                excuses = {"came back after a step of the clock": overtaken}
                self.history.judge(KINDS[new.kind], step.name, text, excuses)

    def _check_drop(self, step, id):
        call, now = self.truth.call_of[id], self.world.now
        process = call.process
        withdrawn = step.script == "release" and step.arguments[0] == id
        over = call.waiting_for != step.name or call.cancelled or process in self.truth.closed
        over = over or now >= call.gives_up_at
        if withdrawn or over or process.killed_at is not None or id != next(reversed(call.claims)):
            return
        inbox = b"redlock:inbox:" + id.partition(b":")[0]
        since = now - RESUBSCRIBE_TIME
        troubled = process.deafness.any(since, now) or process.outages.any(since, now)
        excuses = {
            "subscription cut": troubled and not step.server.channels.get(inbox),
            "outage": process.outages.total(now - 2 * HEARTBEAT_LASTS, now) >= LONG_OUTAGE,
            "heartbeat forgotten": self.truth.went_back(now - HEARTBEAT_LASTS),
        }
        self.history.judge("lost place", step.name, f"{call} ({id.decode()}) was dropped", excuses)
