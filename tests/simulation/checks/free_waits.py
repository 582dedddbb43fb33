"""`wait_free` returns once the holds that existed at the call have ended, and not before."""

from tests.simulation import records
from tests.simulation.calls import FOREIGN
from tests.simulation.checks.base import Check
from tests.simulation.checks.sleepers import Sleepers

FIRST_REQUEST = 0.1  # The longest that one takes without an outage.


class FreeWaits(Check):
    """A hold is known by its first token, as it stays the same hold when it is adopted.

    That it delays nobody is for `Progress` to show.
    """

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._first_token = {}  # By the name and token of an adopted hold.
        self._at_call = {}  # By call: the holds that it must wait for.
        self._at_request = {}  # Those that it may wait for too: it cannot know when they began.
        self._sleepers = Sleepers(self, "asleep at a free lock", self._is_due)

    def call_began(self, call):
        if call.use == "wait free":
            self._at_call[call] = self._holds(self.truth.servers[0], *call.names)
            self._at_request[call] = set()
            self._sleepers.add(call)

    def call_ended(self, call):
        self._sleepers.remove(call)

    def script_ran(self, step):
        for id, hold in step.began().items():
            if transfer := self.truth.call_of[id].adopts:
                self._first_token[step.name, hold.number] = self._hold(*transfer.part)[1]
        if step.script == "watch":
            self._note_request(step, self.truth.call_of[step.arguments[0]], int(step.arguments[2]))
        elif step.script == "holder":  # In a foreign format, it does not say whose it is.
            self._note_foreign_request(step)

    def returned(self, call, result):
        if call.use != "wait free":
            return
        name = call.names[0]
        standing = self._at_call[call] & self._holds(self.truth.servers[0], *call.names)
        if result and standing:
            excuses = self.truth.why_misled(call.process, call.began)
            excuses["server went back"] = self.truth.went_back(call.began)
            self.history.judge("not free", name, f"{call} passed {sorted(standing)}", excuses)
        elif not result and self.world.now < call.gives_up_at:
            self.history.violation("wait given up", name, f"{call} gave up before its time")

    def _note_request(self, step, call, ticket):
        if call not in self._at_request:
            return
        holds = self._holds(step.server, step.name)
        if not ticket:
            self._at_request[call] |= holds
        elif self.truth.went_back(call.began):  # That brings back holds from before the call.
            self._at_request[call] |= {hold for hold in holds if hold[1] <= ticket}

    def _note_foreign_request(self, step):
        """A call may wait for the hold that its first answered request finds."""
        for call, holds in self._at_request.items():
            if call.process is step.packet.process and call.names[0] == step.name:
                just_began = self.world.now - call.began < FIRST_REQUEST
                if just_began or call.process.outages.any(call.began, self.world.now):
                    holds |= self._holds(step.server, step.name)

    def _hold(self, name, id, token):
        return name, id if name in FOREIGN else self._first_token.get((name, token), token)

    def _holds(self, server, *names):
        return {
            self._hold(name, id, each.number)
            for name in names
            for id, each in records.holders(server, name).items()
        }

    def _is_due(self, call):
        awaited = self._at_call[call] | self._at_request[call]
        return not awaited & self._holds(self.truth.servers[0], *call.names)
