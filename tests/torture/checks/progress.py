"""Locking goes on, and leaves nothing behind."""

import itertools
import time

# What a dead or frozen client leaves ends within 3 s. The rest is for a busy machine.
LONGEST_IDLE = 4.5


def idle_names(grants, names, began, ended, excuses):
    """A name that is always wanted is granted again soon after any worker's outage."""
    for name in sorted(names):
        times = sorted(g.entered for g in grants if g.name == name and began < g.entered < ended)
        for last, following in itertools.pairwise([began, *times, ended]):
            if (idle := excuses.outages.longest_calm(last, following)) > LONGEST_IDLE:
                yield f"idle name: nobody got {name} for {idle:.1f} s after {last:.3f}"


def resumed(grants, resumptions):
    for span in resumptions:
        if not any(span.began < g.entered < span.ended and span.touches(g) for g in grants):
            yield f"no grants: a silent replica stopped them until after {span.ended:.3f}"


def everybody_served(attempts, wishes):
    served = {(each.worker, each.caller, each.name) for each in attempts if each.entered}
    for worker, caller, name in wishes:
        if (worker, caller, name) not in served:
            yield f"progress: caller {caller} of worker {worker} never got {name}"


def leftovers(server, may_be_pinned=False):
    """When everybody has gone, what remains must be about to expire.

    If `may_be_pinned`, a key needs no expiry yet while it has a tombstone that is about to end.
    """
    for key in server.scan_iter("redlock:*"):
        life = server.pttl(key)
        if life == -1 and may_be_pinned and (keep := server.hget(key, "keep")):
            left = int(keep.split()[1]) / 1000 - time.time() * 1000
            life = left if left > 0 else life
        longest = 8 * 86_400_000 + 1 if key.startswith(b"redlock:replicas") else 61_000
        if life == -1 or life > longest:
            yield f"leftover: {key} has a PTTL of {life}"
