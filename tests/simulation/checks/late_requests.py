"""No acquire or forced release acts after what superseded it."""

from tests.simulation.calls import FOREIGN, claim_behind, is_left_behind
from tests.simulation.checks.base import Check
from tests.simulation.records import HOLDER


class LateRequests(Check):
    """What a server has seen counts only until its data is replaced, as the docs allow."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._released = set()
        self._ended = {}  # The number of the last request of a hold that has ended.
        self._granted = {}  # By id: when.
        self._forces = []

    def force_began(self, force):
        self._forces.append(force)

    def script_ran(self, step):
        era = (step.server, self.truth.eras[step.server])
        if step.script == "release":
            self._released.add((era, step.arguments[0]))
        for id, (old, new) in step.changes.items():
            was_held, is_held = old and old.status == HOLDER, new and new.status == HOLDER
            if is_held and not was_held and not is_left_behind(id):
                self._granted[id] = self.world.now
            if was_held and not new:
                self._ended[era, id] = old.seq
                if step.script == "force" and old.ends > step.server.keyspace.micros:
                    self._check_force(step, id)
            if new and not old and step.script == "acquire" and not is_left_behind(id):
                self._check_acquire(step, era, id, new)

    def _check_acquire(self, step, era, id, new):
        if (era, id) in self._released:
            self.history.violation("late acquire", step.name, f"{id.decode()} outlived its release")
        elif step.name not in FOREIGN and new.seq <= self._ended.get((era, id), 0):
            self.history.violation("late acquire", step.name, f"{id.decode()} was brought back")

    def _check_force(self, step, id):
        packet = step.packet
        force = next(
            each
            for each in reversed(self._forces)
            if each.process is packet.process and each.began <= packet.sent
        )
        if force.ended is not None and self._granted[claim_behind(id)] > force.ended:
            text = f"{id.decode()} began after the call that forced it had ended"
            self.history.violation("late force", step.name, text)
        else:
            self.truth.forget(id, "force_release")
