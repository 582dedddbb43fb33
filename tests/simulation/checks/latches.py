"""A latch counts each count-down once, opens only at zero, and leaves no waiter asleep."""

from collections import defaultdict
from typing import NamedTuple

from redlock_py import LockLost
from tests.simulation import journal, records
from tests.simulation.calls import LATCH, key_for
from tests.simulation.checks.base import Check
from tests.simulation.checks.sleepers import Sleepers

COUNT = 5
KEPT_FOR_WAITER = 3_000_000


class Latch(NamedTuple):
    """What a latch should be. A journal has it, and each count-down that may not count again."""

    began: int = 0  # Tells it from the other latches of its name.
    ends: int = 0
    counted: frozenset = frozenset()
    last: bytes | None = None  # The id that counted last.

    @property
    def is_open(self):
        return len(self.counted) == COUNT


def _latch(server):
    latch = journal.read(server, LATCH).get(LATCH, Latch())
    return latch if latch.ends > server.micros() else Latch()


class Latches(Check):
    """Follows the latch from the requests alone, and compares what callers are told."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._seen = defaultdict(list)  # By call: each request's step, and the latch after it.
        self._most_seen = defaultdict(int)  # By `began`: the count that some waiter was told.
        self._diminished = set()  # Those that a server has had with less than that.
        self._open_until = {}  # By `began`. Opening sets a latch's end anew.
        self._shown_open = {}  # By process: when last.
        self._counted = []
        self._openers = defaultdict(set)  # By call: whether each of its requests opened the latch.
        self._forced_at = -1
        self._sleepers = Sleepers(self, "asleep at a latch", self._is_due)

    def call_began(self, call):
        if call.use == "latch wait":
            self._sleepers.add(call)

    def call_ended(self, call):
        self._sleepers.remove(call)

    def script_ran(self, step):
        if step.name != LATCH or step.tag is None:
            return
        latch = _latch(step.server)
        if len(latch.counted) < self._most_seen[latch.began]:
            self._diminished.add(latch.began)
        if step.script == "force" and step.reply[1]:
            self._forced_at = self.world.now
            self.truth.record(step, LATCH, Latch())
        elif step.script == "release":
            self.truth.record(step, step.arguments[0], "withdrawn")
        elif step.tag == b"again" and not latch.began:
            pass  # The last latch's ids have to go first.
        elif step.script == "count_down":
            self._count(step, latch)
        elif step.script == "latch_wait":
            self._wait(step, latch)
        self._compare(step)

    def returned(self, call, result):
        if call.use == "count down":
            self._counted.append(call)
            if result not in self._openers[call]:
                self.history.violation("latch opener", LATCH, f"{call} was told {result}")
        elif call.use == "latch count":
            if all(result != COUNT - len(latch.counted) for _, latch in self._seen[call]):
                self.history.violation("latch count", LATCH, f"{call} was told {result}")
        elif call.use == "latch wait" and isinstance(result, LockLost):
            self._judge_loss(call)
        elif call.use == "latch wait" and result:
            if self._shown_open.get(call.process, -1) < call.began:
                self.history.violation("latch opened early", LATCH, f"{call} has passed")
        elif call.use == "latch wait" and self.world.now < call.gives_up_at:
            self.history.violation("latch given up", LATCH, f"{call} gave up before its time")

    def finished(self):
        known = journal.read(self.truth.servers[0], LATCH)
        for call in self._counted:
            if not any(id in known for id in call.claims):
                excuses = self.truth.why_forgotten(*((LATCH, id) for id in call.claims))
                self.history.judge("latch count", LATCH, f"the primary lacks {call}", excuses)

    def _count(self, step, latch):
        id, own_id = step.arguments[0], step.arguments[3]
        call, counts_as = self.truth.call_of[id], own_id or id
        if id in journal.read(step.server, LATCH):
            self._openers[call].add(journal.read(step.server, LATCH)[id] is True)
            return
        if not latch.is_open and counts_as not in latch.counted:
            ends = step.now + int(call.period * 1e6)
            new = Latch(latch.began or step.now, ends, latch.counted | {counts_as}, counts_as)
            latch = new if new.is_open else new._replace(ends=max(ends, latch.ends))
            self.truth.record(step, LATCH, latch)
            if latch.is_open:
                self._open_until[latch.began] = latch.ends
        self._openers[call].add(opened := latch.is_open and latch.last == counts_as)
        self.truth.record(step, id, opened)

    def _wait(self, step, latch):
        call, waits = self.truth.call_of[step.arguments[0]], step.arguments[3] != b""
        if waits and step.tag == b"watching":
            ends = step.now + max(int(call.period * 1e6), KEPT_FOR_WAITER)
            latch = latch._replace(began=latch.began or step.now, ends=max(latch.ends, ends))
            self.truth.record(step, LATCH, latch)
            self._most_seen[latch.began] = max(self._most_seen[latch.began], len(latch.counted))
        elif step.tag == b"forgotten" and latch.began in self._diminished:
            stored = _stored(step.server)
            if stored and stored.number >= step.now:  # It has a new token, and so a new lease.
                self.truth.record(step, LATCH, latch._replace(ends=stored.ends))
        if latch.is_open:
            self._shown_open[call.process] = self.world.now
        self._seen[call].append((step, latch))

    def _compare(self, step):
        latch, stored = _latch(step.server), _stored(step.server)
        expected, found = latch.began and len(latch.counted), stored.seq if stored else 0
        if expected != found or bool(latch.began) != bool(stored):
            text = f"the server has counted {stored and found}, and not {expected}"
            self.history.violation("latch count", LATCH, text)

    def _awaited(self, call):
        """The latch as each of a waiter's answered requests found it, since it got its ticket."""
        found = []
        for step, latch in self._seen[call]:
            if step.packet.answered:
                # One that still has no ticket has believed no earlier reply, as in a failover.
                found = [latch] if step.arguments[2] == b"0" else [*found, latch]
        return found

    def _judge_loss(self, call):
        """The last of its requests was told that the latch of the first is forgotten."""
        first, *_, last = (self._awaited(call) or [Latch()]) * 2
        if first.began == last.began and first.began not in self._diminished:
            self.history.violation("latch given up", LATCH, f"{call} lost a latch that stands")
        else:
            # A waiter that finds count-downs missing tells later waiters too.
            since = 0 if first.began in self._diminished else call.began
            ends = min(first.ends, self._open_until.get(first.began, first.ends))
            ran_out = ends <= self._seen[call][-1][0].now
            excuses = self.truth.why_misled(call.process, call.began) | {
                "force_release": self._forced_at >= call.began,
                "server went back": self.truth.went_back(since),
                "outage": ran_out and call.process.outages.any(call.began, self.world.now),
            }
            self.history.judge("latch given up", LATCH, f"{call} let its latch go", excuses)

    def _is_due(self, call):
        latch, seen = _latch(self.truth.servers[0]), self._awaited(call)
        if latch.is_open or not seen:
            return latch.is_open
        return latch.began != seen[0].began or len(latch.counted) < len(seen[-1].counted)


def _stored(server):
    record = records.decode((server.entry(key_for(LATCH))[0] or {}).get(records.LATCH_RECORD))
    return record if record and record.ends > server.micros() else None
