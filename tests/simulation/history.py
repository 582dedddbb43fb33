"""What happened in one run: the steps, the counts and the violations."""

import hashlib
from collections import Counter
from typing import NamedTuple

from tests.simulation.calls import RATES


class Violation(NamedTuple):
    """A broken promise."""

    kind: str
    text: str
    name: str | None  # Of the lock.
    step: int  # How many steps came before it.


class History:
    """A step may contain nothing that differs between two runs of a seed, such as a pid."""

    def __init__(self, scheduler):
        self.steps = []
        self.violations = []
        self.faults = Counter()
        self.excuses = Counter()
        self.acquisitions = 0
        self._scheduler = scheduler

    def note(self, name, *words):
        """`name` is the lock concerned, or `None` for a step that may bear on any."""
        self.steps.append((self._scheduler.now, name, words))

    def fault(self, kind, *words, name=None):
        self.faults[kind] += 1
        self.note(name, "FAULT", kind, *words)

    def violation(self, kind, name, text):
        self.note(name, "VIOLATION", kind)
        self.violations.append(Violation(kind, text, name, len(self.steps)))

    def judge(self, kind, name, text, excuses):
        """A violation, unless one of the `excuses`, which map a reason to a truth, holds."""
        if reason := next((reason for reason, holds in excuses.items() if holds), None):
            self.excuses[f"{kind}: {reason}"] += 1
            self.note(name, "excused", kind, reason)
        else:
            self.violation(kind, name, text)

    def digest(self):
        return hashlib.sha256(repr(self.steps).encode()).hexdigest()

    def leading_to(self, violation, count):
        """The last steps that concern the violation's lock, or all locks, as lines."""
        steps = self.steps[: violation.step]
        names = RATES if violation.name in RATES else (violation.name,)  # A call may use both.
        related = [each for each in steps if not (violation.name and each[1]) or each[1] in names]
        return list(map(describe, related[-count:]))


def describe(step):
    when, name, words = step
    text = " ".join(each.decode() if isinstance(each, bytes) else str(each) for each in words)
    return f"{when:11.6f}  {name or '':9} {text}"
