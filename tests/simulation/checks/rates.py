"""No window has too many of a rate limiter's permits, and each call that passes has spent once.

`Order` and `Progress` see to its waiters.
"""

from collections import defaultdict
from typing import NamedTuple

from tests.simulation import journal
from tests.simulation.calls import RATE, Need
from tests.simulation.checks.base import Check


class Grant(NamedTuple):
    """A journal has one under each call and time of a grant, and `None` for a forced release."""

    need: Need
    ends: int


def spent(server):
    """The needs of the grants in the window that ends now."""
    found = []
    for grant in reversed(journal.read(server, RATE).values()):
        if grant is None or grant.ends <= server.micros():
            break
        found.append(grant.need)
    return found


class Rates(Check):
    """Each server's own windows are checked, and then that no grant in use is missing there."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._facts = defaultdict(list)  # By call: its grants on any server.
        self._passed = []

    def script_ran(self, step):
        if step.name != RATE:
            return
        if step.script == "force" and step.tag == b"forced" and step.reply[1]:
            self.truth.record(step, ("forced", step.now), None)
        for id, hold in step.began().items():
            call = self.truth.call_of[id]
            if not call.need.fits(others := spent(step.server)):
                text = f"{call} got {call.need.permits} after {sum(o.permits for o in others)}"
                self.history.violation("rate exceeded", RATE, text)
            self._check_first(step, call)
            self._facts[call].append(fact := (call.label, step.now))
            self.truth.record(step, fact, Grant(call.need, hold.ends))

    def returned(self, call, result):
        if call.use == "spend" and result:
            self._passed.append(call)

    def finished(self):
        known = journal.read(self.truth.servers[0], RATE)
        for call in self._passed:
            if not any(fact in known for fact in self._facts[call]):
                excuses = self.truth.why_forgotten(*((RATE, fact) for fact in self._facts[call]))
                text = f"{call} passed, and the primary has no grant of it"
                self.history.judge("unspent permit", RATE, text, excuses)

    def _check_first(self, step, call):
        known = journal.read(step.server, RATE)
        if earlier := [known[fact] for fact in self._facts[call] if fact in known]:
            # As with a lock whose lease has run out by the time that its request is sent again.
            came_back = earlier[-1].ends <= step.now
            outage = call.process.outages.any(call.began, self.world.now)
            excuses = {"outage outlasted the first permits": came_back and outage}
            self.history.judge("spent twice", RATE, f"{call} has spent again", excuses)
