"""A fenced write is applied only under its hold, at most once, in order, and as it was reported."""

from redlock_py import LockLost
from tests.simulation import records
from tests.simulation.checks.base import Check
from tests.simulation.truth import DATA


class Writes(Check):
    """Each write sets a field of its own, so a server's data shows which ones it has applied."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._writes = {}
        self._of_tenure = {}
        self._confirmed = []

    def write_began(self, write):
        self._writes[write.id] = write
        self._of_tenure.setdefault(write.tenure, []).append(write)

    def write_applied(self, server, id):
        write, earlier = self._writes[id], server.keyspace.before[DATA] or {}
        write.applied = True
        later = self._of_tenure[write.tenure][write.number + 1 :]
        if not all(records.holds(server, part) for part in write.tenure.parts):
            self._report("unfenced write", write, "was applied without its hold")
        if id in earlier:
            self._report("late write", write, "was applied twice")
        if any(each.id in earlier for each in later):
            self._report("late write", write, "was applied after a later one")
        if write.refused:
            self._report("refused write", write, "was applied after it was refused")

    def write_ended(self, write, error):
        if error is None:
            self._confirmed.append(write)
            if not write.applied:
                self._report("dropped write", write, "was confirmed, and never applied")
        elif isinstance(error, LockLost) or "nothing was applied" in str(error):
            write.refused = True
            if write.id in self._data():
                self._report("refused write", write, "was applied, and reported as not")

    def finished(self):
        data = self._data()
        for write in self._confirmed:
            if write.applied and write.id not in data:
                text = f"{write.id.decode()} of {write.tenure} was confirmed, and is gone"
                excuses = self.truth.why_forgotten(write.id)
                self.history.judge("dropped write", write.tenure.parts[0].name, text, excuses)

    def _data(self):
        return self.truth.servers[0].entry(DATA)[0] or {}

    def _report(self, kind, write, text):
        tenure = write.tenure
        self.history.violation(
            kind, tenure.parts[0].name, f"{write.id.decode()} of {tenure} {text}"
        )
