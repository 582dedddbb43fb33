"""No two runs of a `once` begin within one window, and no job is lost."""

from collections import ChainMap
from dataclasses import dataclass
from typing import Any

from redlock_py import LockTimeout
from tests.simulation import journal, records
from tests.simulation.calls import ONCE, RAN, RETRIED, is_left_behind
from tests.simulation.checks.base import Check
from tests.simulation.checks.sleepers import Sleepers

OUTAGE_LIMIT = 29  # The client's ttl, on the fastest clock.
LONGEST_REQUEST = 5  # One that an outage has swallowed keeps its caller for so long.
RESERVED = "c"


@dataclass(eq=False)
class Run:
    """A second step. It is a run once it has a tenure."""

    id: bytes
    record: records.Record
    began: int  # On the server's clock.
    ends: int  # Its window.
    known: dict  # The journal of its server at the grant.
    tenure: Any = None
    succeeded: bool | None = None  # Not known while its block runs.


class Runs(Check):
    """A journal has the facts "granted", "released" and "forced", each with a run's token."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._runs = {ONCE: {}, RETRIED: {}}  # By token.
        self._refusals = {}  # By call: each request that was turned away, and the holders then.
        self._ran = set()
        self._skipped = {}  # By call: the holders that it skipped for.
        self._timed_out = {}  # The same, for one that was told to try again.
        self._gave_up = set()  # The calls that an outage has ended, having lasted to the limit.
        self._sleepers = Sleepers(self, "asleep at a run", self._is_due)

    def call_began(self, call):
        if call.names[0] in self._runs:
            self._sleepers.add(call)

    def call_ended(self, call):
        self._sleepers.remove(call)
        if call.names[0] in self._runs and call not in self._ran:  # It must leave no window either.
            call.claims |= {id + RAN: name for id, name in call.claims.items()}

    def script_ran(self, step):
        if step.name not in self._runs:
            return
        for id, (old, hold) in step.changes.items():
            second_step = step.script == "acquire" and step.arguments[1][:1] == b"o"
            if not (second_step and id == step.arguments[0] and hold and hold.seq > old.seq):
                continue
            ends = step.now + int(self.truth.call_of[id].period * 1e6)
            known = journal.read(step.server, step.name)
            self._runs[step.name][hold.number] = Run(id, hold, step.now, ends, known)
            self.truth.record(step, ("granted", hold.number), True)
        for id, hold in step.ended().items():
            if step.script == "force":
                self.truth.record(step, ("forced", hold.number), True)
            elif step.script == "release" and id == step.arguments[0]:
                self.truth.record(step, ("released", hold.number), True)
        if step.script == "acquire" and step.tag == b"busy":
            self._check_refusal(step)

    def entered(self, tenure):
        name, _, token = tenure.parts[0]
        if name in self._runs:
            run = self._runs[name][token]
            others = [each for each in self._runs[name].values() if each.tenure]
            run.tenure = tenure
            self._ran.add(tenure.call)
            self._sleepers.remove(tenure.call)
            for other in others:
                if other.began < run.ends and run.began < other.ends:
                    self._judge_pair(name, *sorted((other, run), key=lambda each: each.began))

    def run_ended(self, tenure, succeeded):
        name, _, token = tenure.parts[0]
        self._runs[name][token].succeeded = succeeded

    def returned(self, call, result):
        name, now = call.names[0], self.world.now
        if name not in self._runs:
            return
        answered = [found for packet, found in self._refusals.get(call, ()) if packet.answered]
        if result is None and not answered:
            self.history.violation("needless skip", name, f"no server refused {call}")
        elif result is None:
            self._skipped[call] = answered[-1]
            if call.waits and not all(map(is_left_behind, answered[-1])):
                self.history.violation("wait given up", name, f"{call} skipped a run under way")
        elif isinstance(result, LockTimeout):
            self._timed_out[call] = answered[-1]
            if now < call.gives_up_at:
                self.history.violation("wait given up", name, f"{call} gave up before its time")
        else:
            calm = call.process.outages.longest_calm(now - OUTAGE_LIMIT, now)
            if at_limit := now - call.began >= OUTAGE_LIMIT and calm < LONGEST_REQUEST:
                self._gave_up.add(call)
            excuses = {"outage limit": at_limit, "client closed": call.process in self.truth.closed}
            self.history.judge("lost job", name, f"{call} gave up: {result}", excuses)

    def finished(self):
        for call in self._skipped:
            if (excuses := self._why_nobody_ran(call, {call})) is not None:
                text = f"{call} skipped for {list(self._skipped[call])}, and no run began"
                self.history.judge("lost job", call.names[0], text, excuses)

    def _why_nobody_ran(self, call, seen):
        """`None` if the caller that this one skipped for ran, or skipped for one that did."""
        excuses, refused = {}, ChainMap(self._skipped, self._timed_out)
        for id, record in refused[call].items():
            other = self.truth.call_of[id]
            if other in self._ran:
                return None
            if other in refused and other not in seen:
                return self._why_nobody_ran(other, seen | {other})
            if record.kind != RESERVED:  # The doubt that the docs state.
                excuses |= {
                    "killed after its second step": other.process.killed_at is not None,
                    "cancelled after its second step": other.cancelled,
                    "closed after its second step": other.process in self.truth.closed,
                    "cut off after its second step": other in self._gave_up,
                    "server went back": self.truth.went_back(other.began),
                }
        return excuses

    def _is_due(self, call):
        """Whether nothing that it waits for is in its way."""
        holders = records.holders(self.truth.servers[0], call.names[0])
        return not any(
            call.waits or record.kind == RESERVED
            for id, record in holders.items()
            if not is_left_behind(id) and self.truth.call_of[id] is not call
        )

    def _judge_pair(self, name, first, second):
        if name == RETRIED and first.succeeded is False:
            return
        token, process = first.tenure.parts[0].token, first.tenure.call.process
        excuses = {"force_release": ("forced", token) in second.known}
        if ("granted", token) not in second.known:
            tokens = (token, second.tenure.parts[0].token)
            excuses |= self.truth.why_forgotten(*((name, ("granted", each)) for each in tokens))
        if name == RETRIED and ("released", token) not in second.known:  # Its lease ran out.
            if first.tenure.hold.lost or process.killed_at is not None:
                return
            excuses |= self.truth.why_forgotten((name, ("released", token)))
            excuses["outage"] = process.outages.any(first.tenure.asked, self.world.now)
        apart = (second.began - first.began) / 1e6
        text = f"{second.tenure} began {apart:.3f} s after {first.tenure}"
        self.history.judge("second run", name, text, excuses)

    def _check_refusal(self, step):
        """`Leftovers` limits how long a lease, or the window of no run, can be the cause."""
        call, facts = self.truth.call_of[step.arguments[0]], journal.read(step.server, step.name)
        holders = records.holders(step.server, step.name)
        runs, awaited = self._runs[step.name], int(step.arguments[10])
        if waited := awaited and not holders:  # For a run that has outlasted its window.
            runs = {token: run for token, run in runs.items() if token >= awaited}
            holders = {run.id + RAN: run.record for run in runs.values()}
        self._refusals.setdefault(call, []).append((step.packet, holders))
        if not all(map(is_left_behind, holders)) or any(
            (waited or (step.now < run.ends and ("granted", token) in facts))
            and ("forced", token) not in facts
            and (run.succeeded or step.name == ONCE)
            for token, run in runs.items()
        ):
            return
        blamed = [self.truth.call_of[id] for id in holders]
        self.history.violation("needless skip", step.name, f"{call} was refused for {blamed}")
