"""A detached hold keeps others out until it is adopted, once, with a greater token."""

from typing import NamedTuple

from redlock_py import LockLost
from tests.simulation import journal, records
from tests.simulation.calls import DETACHED, POOL, Transfer, claim_behind, is_left_behind
from tests.simulation.checks.base import Check
from tests.simulation.records import WAITER


class State(NamedTuple):
    """What a journal has under a transfer, unless that is undone. Each adoption is a fact too."""

    ends: int
    adopter: bytes | None = None


class Transfers(Check):
    """A failed detach is for `Leftovers` to judge."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._transfers = {}  # By the id of the claim that is detached.
        self._adopters = {}  # By transfer: their tenures.
        self._refused = set()  # The calls that a server has told that their transfer is gone.

    def detach_began(self, transfer):
        self._transfers[transfer.part.id] = transfer
        self._adopters[transfer] = []

    def script_ran(self, step):
        if not self._transfers:
            return
        if step.script == "release" and step.arguments[4:5] == [b"undo detach"]:
            self.truth.record(step, self._transfers[step.arguments[0]], None)
        for id in step.ended():
            if step.script == "release" and id == step.arguments[0]:
                self._note_release(step, id)
            elif step.script == "force" and id.endswith(DETACHED):
                self.truth.record(step, self._transfers[claim_behind(id)], State(0))
        if step.script == "acquire" and (call := self.truth.call_of[step.arguments[0]]).adopts:
            self._note_adoption(step, call)
        for id, (old, new) in step.changes.items():
            if new and new.status != WAITER and (not old or old.status == WAITER):
                self._check_entry(step, id, new)

    def entered(self, tenure):
        if (transfer := tenure.call.adopts) is None:
            return
        name, id, token = tenure.parts[0]
        if token <= transfer.part.token:
            self.history.violation("adopted token", name, f"{tenure} got {token} from {transfer}")
        for other in self._adopters[transfer]:
            facts = ((name, ("adopted", each)) for each in (id, other.parts[0].id))
            text = f"{tenure} and {other} have both adopted {transfer}"
            self.history.judge("two adopters", name, text, self.truth.why_forgotten(*facts))
        self._adopters[transfer].append(tenure)

    def returned(self, call, result):
        name = call.names[0]
        refused = isinstance(result, LockLost) and call in self._refused
        if isinstance(result, Transfer):
            if not journal.read(self.truth.servers[0], name).get(result):
                excuses = self.truth.why_forgotten((name, result))
                self.history.judge("lost transfer", name, f"the primary lacks {result}", excuses)
        elif call.adopts and result is not True and not refused:
            self.history.violation("lost transfer", name, f"{call} got {result!r} for no cause")

    def _standing(self, step):
        return [
            fact
            for fact, state in journal.read(step.server, step.name).items()
            if isinstance(state, State) and state.adopter is None and state.ends > step.now
        ]

    def _note_release(self, step, id):
        call = self.truth.call_of[id]
        if step.arguments[4:5] == [b"detach"] and step.tag == b"released":
            self.truth.record(step, self._transfers[id], State(step.now + int(call.period * 1e6)))
        elif call.adopts and not any(each.call is call for each in self._adopters[call.adopts]):
            state = journal.read(step.server, step.name).get(call.adopts)
            if state and state.adopter == id:  # Its adoption has failed, which puts it back.
                self.truth.record(step, call.adopts, state._replace(adopter=None))

    def _note_adoption(self, step, call):
        id, transfer = step.arguments[0], call.adopts
        if id in step.began():
            if state := journal.read(step.server, step.name).get(transfer):
                self.truth.record(step, transfer, state._replace(adopter=id))
            self.truth.record(step, ("adopted", id), None)
        elif step.tag == b"gone":
            self._refused.add(call)
            if transfer in self._standing(step):
                self.history.violation("lost transfer", step.name, f"{call} missed {transfer}")

    def _check_entry(self, step, id, new):
        if is_left_behind(id) or not (standing := self._standing(step)):
            return
        others = [
            each.need
            for other, each in records.on_server(step.server, step.name).items()
            if each.status != WAITER and other != id and not is_left_behind(other)
        ]
        if step.name == POOL:
            fits = new.item not in [each.tenure.hold.item for each in standing]
        else:
            fits = new.need.fits(others + [each.tenure.need for each in standing])
        if not fits:
            self.history.violation("gap", step.name, f"{id.decode()} entered beside {standing}")
