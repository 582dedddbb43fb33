"""Reads a history for broken promises. Each check yields a sentence for each violation."""

import bisect
from collections import defaultdict

from tests.torture.history import ACCEPTED, FAIR, LIMIT, NAMES, PERMIT, READ, UNFENCED

RECOVERY = 5  # How long after a fault a waiter may still be out of its place.


def check(attempts, faults, fenced):
    """The violations, and how many overlaps were excused."""
    by_name = defaultdict(list)
    for attempt in attempts:
        if attempt.entered:
            by_name[attempt.name].append(attempt)
    violations, excused = [], []
    for grants in by_name.values():
        grants.sort(key=lambda each: each.entered)
        violations += exclusion(grants, [f for f in faults if f.loses_data], excused)
        violations += token_order(grants)
    if fenced:  # A quorum has no fenced writes, and no fair lock.
        violations += fair_order(by_name[NAMES[FAIR]], faults)
    return violations, len(excused)


def conflicting(holds):
    kinds = {each.kind for each in holds}
    return kinds != {READ} and len(holds) > (LIMIT if kinds == {PERMIT} else 1)


def exclusion(grants, data_losses, excused):
    """A hold counts until it was last trusted, or sent a write that was accepted.

    An overlap is excused only if a hold was granted by a server that then lost its data, and
    that hold's fenced write was not accepted.
    """

    def until(hold):
        return hold.fenced if hold.fence == ACCEPTED else hold.trusted

    def forgotten(hold, now):
        stale = any(hold.asked < loss.ended and loss.began < now for loss in data_losses)
        return stale and hold.fence not in (ACCEPTED, UNFENCED)

    inside = []
    for grant in filter(until, grants):
        inside = [each for each in inside if until(each) > grant.entered] + [grant]
        if conflicting(inside):
            newest = max(inside, key=lambda each: each.token)
            standing = [e for e in inside if e is newest or not forgotten(e, grant.entered)]
            if conflicting(standing):
                what = "permit count" if grant.kind == PERMIT else "exclusion"
                yield f"{what}: {grant.name} was held at once by {standing}"
            else:
                excused.append(grant)


def token_order(grants):
    """Each token is unique, and above those of all grants made before it was asked for."""
    times, highest, seen = [0.0], [0], set()
    for grant in grants:
        before = highest[bisect.bisect_left(times, grant.asked) - 1]
        if grant.token <= before or grant.token in seen:
            yield f"token order: {grant} came after token {before}"
        seen.add(grant.token)
        times.append(grant.entered)
        highest.append(max(highest[-1], grant.token))


def fair_order(grants, faults):
    """Nobody is served before an earlier arrival, unless a fault had struck that one."""

    def struck(grant, recovery):
        return any(
            fault.worker in (None, grant.worker)
            and fault.began < grant.entered
            and grant.asked < fault.ended + recovery
            for fault in faults
        )

    latest = None
    for grant in sorted(grants, key=lambda each: each.token):
        if not grant.ticket and struck(grant, 0):
            continue  # It may have queued, and lost the reply that told it when.
        if latest is None or (grant.ticket or grant.token) > (latest.ticket or latest.token):
            latest = grant
        elif not struck(grant, RECOVERY):
            yield f"fair order: {grant} was overtaken by {latest}"


def progress(attempts, calm_since, callers, names):
    """Once the faults have stopped, every caller gets every shared name."""
    served = {(a.worker, a.caller, a.name) for a in attempts if a.entered and a.asked > calm_since}
    for worker, caller in callers:
        for name in names:
            if (worker, caller, name) not in served:
                yield f"progress: caller {caller} of worker {worker} never got {name}"


def leftovers(server):
    """When everybody has gone, what remains must be about to expire."""
    for key in server.scan_iter("redlock:*"):
        if (life := server.pttl(key)) == -1 or life > 61_000:
            yield f"leftover: {key} has a PTTL of {life}"


def landed(attempts, faults):
    """The faults that struck while a worker that they touch was holding or waiting."""
    moments = sorted(faults, key=lambda fault: fault.began)
    times = [fault.began for fault in moments]
    hit = set()
    for attempt in attempts:
        first = bisect.bisect_left(times, attempt.asked)
        # An attempt that never ended was cut short by the next kill, at most a few faults on.
        last = bisect.bisect_left(times, attempt.ended) if attempt.ended else first + 1
        if attempt.entered or attempt.ticket or not attempt.ended:
            hit.update(f for f in moments[first:last] if f.worker in (None, attempt.worker))
    return hit
