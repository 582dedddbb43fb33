"""There is one leader, `run` goes on until it has a reason to end, and `watch()` keeps up.

`Order` and `Progress` see to the candidates.
"""

from redlock_py import ClientClosed, Unavailable
from tests.simulation import records
from tests.simulation.calls import LEADER
from tests.simulation.checks.base import Check
from tests.simulation.checks.sleepers import Sleepers

NOTHING_YET = -1


class Elections(Check):
    """A term is known by its token, and 0 stands for no leader."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._leading = {}  # By tenure: its term.
        self._winners = {}  # By token: the call.
        self._shown = {}  # By watcher: the term that it saw last.
        self._newest = {}  # The same, but never 0 again.
        self._sleepers = Sleepers(self, "stale watch", self._is_behind)

    def script_ran(self, step):
        if step.name == LEADER:
            self._winners |= {h.number: self.truth.call_of[id] for id, h in step.began().items()}

    def term_began(self, tenure, term):
        for other, its_term in self._leading.items():
            if not (term.ended or its_term.ended) and other.call.process.killed_at is None:
                excuses = self.truth.why_forgotten(tenure.parts[0].id, other.parts[0].id)
                self.history.judge("two leaders", LEADER, f"{tenure} leads beside {other}", excuses)
        self._leading[tenure] = term

    def leaving(self, tenure):
        self._leading.pop(tenure, None)

    def returned(self, call, result):
        """`run` gives whether `lead` had resigned or `stop()` had been called. Both may raise."""
        if call.names[0] != LEADER or result is True:
            return
        closed = type(result) in (ClientClosed, Unavailable) and call.process in self.truth.closed
        text = f"the {call.use} of {call} ended with {result!r}"
        self.history.judge("election given up", LEADER, text, {"client closed": closed})

    def call_began(self, call):
        if call.use == "watch":
            self._shown[call], self._newest[call] = NOTHING_YET, 0
            self._sleepers.add(call)

    def call_ended(self, call):
        self._sleepers.remove(call)

    def leader_seen(self, call, leader):
        self._sleepers.add(call)
        self._shown[call] = leader.token if leader else 0
        if leader is None:
            return
        if (winner := self._winners.get(leader.token)) is None or winner.label != leader.value:
            self.history.violation("false leader", LEADER, f"{call} saw {leader}, not {winner}")
        if leader.token <= (newest := self._newest[call]):
            self.history.violation("older term", LEADER, f"{call} saw {leader} after {newest}")
        self._newest[call] = max(newest, leader.token)

    def _is_behind(self, call):
        holds = records.holders(self.truth.servers[0], LEADER).values()
        true, shown = max((each.number for each in holds), default=0), self._shown[call]
        if 0 < true <= self._newest[call] and self.truth.went_back(call.began):
            return False  # It must not show a hold that has come back, and waits for it to end.
        return shown != true
