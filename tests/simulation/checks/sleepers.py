"""Finds the callers that take nothing, and sleep on although their wait is over."""

from tests.simulation.checks.progress import HEARTBEAT, LONGEST_IDLE, LOOK_EVERY


class Sleepers:
    """They have the time and the excuses that `Progress` gives a lock's waiters.

    `is_due(call)` says whether the primary's data ends a call's wait. `excuses(call, over)` gives
    further excuses for one that has slept `over` seconds more than is allowed.
    """

    def __init__(self, check, kind, is_due, excuses=lambda call, over: {}):
        self._world, self._truth, self._history = check.world, check.truth, check.history
        self._kind, self._is_due, self._excuses = kind, is_due, excuses
        self._fine_at = {}  # By call: when it last had a reason to sleep.
        self._looking = False

    def add(self, call):
        """Also for one that has just woken, and goes on waiting."""
        self._fine_at[call] = self._world.now
        if not self._looking:
            self._looking = True
            self._world.scheduler.after(LOOK_EVERY, self._look)

    def remove(self, call):
        self._fine_at.pop(call, None)

    def _look(self):
        now = self._world.now
        for call, fine_at in list(self._fine_at.items()):
            process = call.process
            if process.killed_at is not None or self._world.closed:
                self.remove(call)
            elif not self._is_due(call) or process.outages.any(now - HEARTBEAT, now):
                self._fine_at[call] = now
            elif (over := now - fine_at - LONGEST_IDLE - LOOK_EVERY) > 0:
                deaf = process.deafness.any(fine_at - HEARTBEAT, now)
                excuses = self._truth.why_misled(process, now - HEARTBEAT - LONGEST_IDLE)
                excuses["wake-up lost"] = deaf and over <= HEARTBEAT
                excuses |= self._excuses(call, over)
                if not any(excuses.values()):
                    self.remove(call)
                text = f"{call} has slept {now - fine_at:.1f} s too long"
                self._history.judge(self._kind, call.names[0], text, excuses)
        self._looking = bool(self._fine_at)
        if self._looking:
            self._world.scheduler.after(LOOK_EVERY, self._look)
