"""Every excuse that the checker makes. Each rests on a sentence of docs/verification.md."""

import bisect
from collections import defaultdict

from tests.checks import gaps, longest_gap
from tests.torture.history import CALLERS, FAIR, LATCH_WAIT, PERMIT, READ, WRITE

ORDERED = (FAIR, READ, WRITE, PERMIT)
SLACK = 0.25  # For a client to notice that a fault is over, and to send its request again.
CHECK_IN = 1  # A waiter that was skipped is back in its place by its next check-in.
# A waiter that is silent for this long may be granted a lease of 1 s, and see it run out.
LONG_SILENCE = 0.9
REQUEST_TIME = 2  # A request gets a second, and then another on a new connection.
RENEWAL_TIME = 0.65  # The share of a ttl in which a renewal must get through.


def lease_ran_out(hold, now):
    """Whether its first lease may be over: a holder stops trusting it 1% and 2 ms early."""
    return now >= hold.asked + hold.ttl * 0.99 - 0.002


def with_recovery(spans, grants):
    """Lengthens each span, for each worker, until all its contending callers have had a grant."""
    by_caller = defaultdict(list)
    for grant in sorted(grants, key=lambda each: each.asked):
        by_caller[grant.worker, grant.caller].append(grant)

    def served(span, worker, caller):
        own, latest = by_caller.get((worker, caller), []), span.ended + span.recovery
        later = own[bisect.bisect(own, span.ended, key=lambda each: each.asked) :]
        return min(next((each.entered for each in later if span.touches(each)), latest), latest)

    for span in spans:
        if not span.recovery:
            yield span
            continue
        for worker in span.workers or {worker for worker, _ in by_caller}:
            ended = max(served(span, worker, caller) for caller in range(CALLERS))
            yield span._replace(ended=ended, workers=frozenset([worker]), recovery=0)


class Timeline:
    """Finds the spans that overlap a stretch of time, without a look at all the others."""

    def __init__(self, spans):
        self.spans = list(spans)
        self._by_second = defaultdict(list)
        for span in self.spans:
            for second in range(int(span.began), int(span.ended) + 1):
                self._by_second[second].append(span)

    def during(self, began, ended, attempt=None):
        return {
            span
            for second in range(int(began), int(ended) + 1)
            for span in self._by_second.get(second, ())
            if span.began <= ended and began <= span.ended
            if attempt is None or span.touches(attempt)
        }

    def longest_calm(self, began, ended, attempt=None):
        return longest_gap(began, ended, self.during(began, ended, attempt))


class Excuses:
    def __init__(self, harm, grants):
        self._rollbacks = harm.rollbacks
        self._evictions = Timeline(harm.evictions)
        self._faults = Timeline(span._replace(ended=span.ended + SLACK) for _, span in harm.faults)
        outages = list(with_recovery(harm.outages, grants))
        self.outages = Timeline(each._replace(ended=each.ended + SLACK) for each in outages)
        silences = [each._replace(began=each.began + LONG_SILENCE) for each in outages]
        self._skips = Timeline(
            each._replace(ended=each.ended + SLACK + CHECK_IN)
            for each in [*with_recovery(harm.deafness, grants), *silences]
            if each.began <= each.ended
        )

    def skipped(self, waiter, began, ended):
        """Whether the server may have taken this waiter for dead at some time in this stretch."""
        spans = self._skips.during(began, ended, waiter)
        return any(waiter.asked < span.ended - CHECK_IN for span in spans)

    def forgotten(self, hold, now):
        """Whether a server may by now have lost this hold, or the renewals that kept it alive."""
        return any(
            hold.asked < each.crashed < now
            and each.touches(hold)
            and (hold.entered > each.kept or lease_ran_out(hold, now))
            for each in self._rollbacks
        )

    def not_renewed(self, hold, now):
        """Whether an outage was long enough for the lease to run out."""
        if not lease_ran_out(hold, now):
            return False
        calm = gaps(hold.asked, now, self.outages.during(hold.asked, now, hold))
        return longest_gap(hold.asked, now, calm) >= RENEWAL_TIME * hold.ttl

    def receipt_evicted(self, hold):
        """Whether its release may have been resent, and found the idle key evicted meanwhile."""
        return bool(
            0 < hold.releasing <= hold.noticed
            and self._faults.during(hold.releasing, hold.released, hold)
            # The news of an eviction takes a moment to arrive.
            and self._evictions.during(hold.releasing, hold.released + SLACK, hold)
        )

    def release_cut_off(self, hold):
        """Whether its release may have reached no server."""
        return bool(self.outages.during(hold.releasing, hold.released, hold))

    def went_back(self, calls):
        """Whether a server went back in time between the first and the last of a round's calls."""
        began = min(each.asked for each in calls)
        ended = max(each.ended or each.entered for each in calls)
        return any(began < e.crashed < ended and e.touches(calls[0]) for e in self._rollbacks)

    def may_give_up(self, call):
        """Whether a call that raised `Unavailable` was cut off for as long as it must try."""
        limit = call.asked + call.patience
        # A latch's waiter may have been served well until just before its timeout.
        since = limit - REQUEST_TIME if call.kind == LATCH_WAIT else call.asked
        calm = self.outages.longest_calm(since, call.ended, call)
        return call.ended > limit - SLACK and calm < REQUEST_TIME - SLACK

    def share_of_grants(self, grants):
        """Of those that had an excuse at hand, whether they needed it or not."""

        def excusable(grant):
            end = grant.released or grant.trusted or grant.entered
            return (
                (grant.kind in ORDERED and self.skipped(grant, grant.asked, grant.entered))
                or self.forgotten(grant, end)
                or self.not_renewed(grant, end)
            )

        return sum(map(excusable, grants)) / max(len(grants), 1)

    def share_of_time(self, began, ended, workers):
        """Of the workers' time in which they had an outage or could be skipped, on any name."""
        spans, calm = [*self.outages.spans, *self._skips.spans], 0
        for worker in workers:
            mine = [each for each in spans if each.workers is None or worker in each.workers]
            calm += sum(end - start for start, end in gaps(began, ended, mine))
        return 1 - calm / len(workers) / (ended - began)
