"""No two runs of a `once` begin within one window, and nobody is skipped without cause."""

from dataclasses import dataclass
from typing import Any

from tests.simulation import journal, records
from tests.simulation.calls import ONCE, RETRIED, is_left_behind
from tests.simulation.checks.base import Check


@dataclass(eq=False)
class Run:
    """A grant. It is a run once it has a tenure."""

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
        self._refused = set()  # The calls that a server has turned away.

    def script_ran(self, step):
        if step.name not in self._runs:
            return
        for id, hold in step.began().items():
            ends = step.now + int(self.truth.call_of[id].period * 1e6)
            known = journal.read(step.server, step.name)
            self._runs[step.name][hold.number] = Run(step.now, ends, known)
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
            for other in others:
                if other.began < run.ends and run.began < other.ends:
                    self._judge_pair(name, *sorted((other, run), key=lambda each: each.began))

    def run_ended(self, tenure, succeeded):
        name, _, token = tenure.parts[0]
        self._runs[name][token].succeeded = succeeded

    def returned(self, call, result):
        if call.names[0] in self._runs and call not in self._refused:
            self.history.violation("needless skip", call.names[0], f"no server refused {call}")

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
        """`Leftovers` limits how long a claim's own lease can be the cause."""
        call, facts = self.truth.call_of[step.arguments[0]], journal.read(step.server, step.name)
        self._refused.add(call)
        holders = records.holders(step.server, step.name)
        if not all(map(is_left_behind, holders)) or any(
            step.now < run.ends
            and ("granted", token) in facts
            and ("forced", token) not in facts
            and (run.succeeded if step.name == RETRIED else run.tenure)
            for token, run in self._runs[step.name].items()
        ):
            return
        blamed = [self.truth.call_of[id] for id in holders]
        self.history.violation("needless skip", step.name, f"{call} was refused for {blamed}")
