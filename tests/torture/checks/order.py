"""Fair locks, readers, writers and permits are served in the order of their arrival."""

from tests.torture.history import READ, conflicting

WHAT = {"fair": "fair order", "rw": "read/write order", "semaphore": "permit order"}


def arrival_order(grants, excuses, excused):
    """A grant may come before those of earlier arrivals only if there is room for them all.

    Those that fit together are offered the name together, and take it up in any order. A grant
    without a ticket never queued, or lost the reply that told it when. Either way it arrived no
    sooner than it was asked for.
    """
    arrivals = sorted((each for each in grants if each.ticket), key=lambda each: -each.ticket)
    waiting, displaced = [], set()
    for grant in sorted(grants, key=lambda each: each.token):
        while arrivals and arrivals[-1].ticket < grant.token:
            waiting.append(arrivals.pop())
        waiting = [each for each in waiting if each.token > grant.token]
        passed = [
            each
            for each in waiting
            if each.ticket < (grant.ticket or grant.asked_at) and {each.kind, grant.kind} != {READ}
        ]
        if not conflicting([grant, *passed]):
            continue
        served = grant.asked + (grant.token - grant.asked_at) / 1e6
        present = [each for each in passed if not excuses.skipped(each, served, served)]
        if conflicting([grant, *present]):
            yield f"{WHAT[grant.name]}: {grant} overtook {present}"
        else:
            displaced.update(each.token for each in passed if each not in present)
    excused["places"] += len(displaced)
