"""There are never two conflicting holders, unless one already sees `hold.lost`."""

from collections import defaultdict

from tests.simulation.calls import POOL
from tests.simulation.checks.base import Check


class Exclusion(Check):
    """`lost` never turns false again, so an overlap can only begin when somebody enters."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._inside = defaultdict(dict)  # By name: each tenure, with its claim's id.

    def entered(self, tenure):
        for name, id, _ in tenure.parts:
            inside = self._inside[name]
            others = [each for each in inside if each.call is not tenure.call and _believes(each)]
            if name == POOL and _believes(tenure):
                self._check_item(tenure, name, id, others)
            elif not tenure.need.fits([each.need for each in others]) and _believes(tenure):
                self._judge(tenure, name, id, others)
            inside[tenure] = id

    def leaving(self, tenure):
        for part in tenure.parts:
            del self._inside[part.name][tenure]

    def _check_item(self, tenure, name, id, others):
        for other in others:
            if other.hold.item == tenure.hold.item:
                self.truth.note_absence(tenure)
                self.truth.note_absence(other)
                excuses = self.truth.why_forgotten(id, self._inside[name][other])
                text = f"{tenure} got {tenure.hold.item!r}, which {other} has"
                self.history.judge("shared item", name, text, excuses)

    def _judge(self, tenure, name, id, others):
        ids = self._inside[name]
        for each in (tenure, *others):  # It must be told, even if the servers get it back.
            self.truth.note_absence(each)
        excuses = self.truth.why_forgotten(id)
        remembered = [each.need for each in others if ids[each] not in self.truth.forgotten]
        if tenure.need.fits(remembered):
            excuses |= self.truth.why_forgotten(*(ids[each] for each in others))
        kind = "permit count" if tenure.need.mode == "permit" else "exclusion"
        self.history.judge(kind, name, f"{tenure} entered beside {others}", excuses)


def _believes(tenure):
    return tenure.call.process.killed_at is None and not tenure.hold.lost
