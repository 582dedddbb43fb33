"""What `once`, elections, latches and transfers promise. `calls` are all those of one round."""

import itertools

from tests.torture.checks.progress import LONGEST_IDLE
from tests.torture.history import (
    ADOPTER,
    COUNT,
    COUNT_DOWN,
    GAVE_UP,
    GIVER,
    IN_DOUBT,
    LATCH_WAIT,
    LOST,
    NO,
    RIVAL,
    WINDOW,
    YES,
)


def campaigns(terms):
    for each in terms:
        if each.outcome == GAVE_UP:
            yield f"campaign ended: `run` gave up at {each}"


def gave_up(calls, excuses):
    for call in calls:
        if call.patience and call.outcome in (GAVE_UP, IN_DOUBT) and not excuses.may_give_up(call):
            yield f"gave up: {call} did not ride out an outage"


def once(calls, excuses, figures):
    figures["rounds of once"] += 1
    runs = sorted((each for each in calls if each.entered), key=lambda each: each.token)
    others = [each for each in calls if not each.entered]
    yield from second_runs(runs, excuses, figures)
    yield from lost_job(runs, others, excuses, figures)
    for skip, run in itertools.product(others, runs):
        under_way = run.entered < skip.ended < run.trusted
        if skip.waits and skip.outcome == NO and under_way and not excuses.went_back(calls):
            yield f"early skip: {skip} did not wait for {run}"


def second_runs(runs, excuses, figures):
    for first, second in itertools.pairwise(runs):
        failed = first.outcome != YES or first.told or not first.released
        if second.entered > first.asked + WINDOW or (first.retries and failed):
            continue
        looks_killed = first.retries and excuses.release_cut_off(first)
        if looks_killed or excuses.went_back([first, second]):
            figures["second runs excused"] += 1
        else:
            yield f"second run: {second} came after {first}"


def lost_job(runs, others, excuses, figures):
    """Some run begins. With `retry_failed` and `wait`, nobody skips unless one has succeeded."""
    if any(each.outcome == YES or not each.retries for each in runs):
        return
    if not (live := [each for each in others if each.ended]):
        return
    cut_off = [e for e in live if e.outcome in (GAVE_UP, IN_DOUBT) and excuses.may_give_up(e)]
    # The server may have counted a run for a caller that never heard so.
    doubt = len(live) < len(others) or any(each.outcome == IN_DOUBT for each in cut_off)
    if cut_off == live or (doubt and not live[0].retries):
        figures["lost jobs excused"] += 1
    else:
        yield f"lost job: nobody ran it, of {others}"


def latch(calls, excuses, figures):
    figures["latches"] += 1
    counts = [each for each in calls if each.kind == COUNT_DOWN]
    for call in calls:
        if call.outcome == YES and len({e.id for e in counts if e.asked < call.ended}) < COUNT:
            yield f"early latch: it was open for {call}"
    waiters = [each for each in calls if each.kind == LATCH_WAIT and each.ended]
    broken = [*one_opener(counts), *wake_ups(counts, waiters, excuses)]
    if broken and excuses.went_back(calls):
        figures["latches excused"] += 1
    else:
        yield from broken


def one_opener(counts):
    """Every count-down of the id that opened the latch is told so, and no other is."""
    told, untold = ({e.id for e in counts if e.outcome == outcome} for outcome in (YES, NO))
    if len(told) > 1 or told & untold or len(untold) == COUNT:
        yield f"latch opener: not just one id was told so, of {counts}"


def wake_ups(counts, waiters, excuses):
    counted = {}  # For each id, the time by which it had surely been counted.
    for call in sorted(counts, key=lambda each: each.ended):
        if call.outcome in (YES, NO):
            counted.setdefault(call.id, call.ended)
    for waiter in waiters:
        if waiter.outcome == LOST:
            yield f"false latch loss: nothing explains that of {waiter}"
        elif len(counted) == COUNT:
            since = max(waiter.asked, *counted.values())
            if excuses.outages.longest_calm(since, waiter.ended, waiter) > LONGEST_IDLE:
                yield f"late wake-up: the latch was open by {since:.3f} for {waiter}"


def transfer(calls, excuses, figures):
    """That the adopter's token is greater follows from the check of all tokens."""
    for giver in (each for each in calls if each.kind == GIVER and each.outcome == YES):
        figures["transfers"] += 1
        broken = list(handed_over(giver, calls, excuses))
        if broken and excuses.went_back(calls):
            figures["transfers excused"] += 1
        else:
            yield from broken


def handed_over(giver, calls, excuses):
    adopters = [each for each in calls if each.kind == ADOPTER]
    rivals = [each for each in calls if each.kind == RIVAL and each.token > giver.token]
    adopted = [each for each in adopters if each.entered]
    if len(adopted) > 1:
        yield f"second adoption: {adopted}"
    if adopted and (early := [each for each in rivals if each.token < adopted[0].token]):
        yield f"broken transfer: {early} came between {giver} and {adopted[0]}"
    # An adopter may have had a grant that it never heard of, and whose lease then ran out.
    doubt = any(not each.ended or excuses.not_renewed(each, each.ended) for each in adopters)
    witnesses = rivals + [each for each in adopters if each.outcome == LOST]
    if witnesses and not adopted and not doubt:
        yield f"broken transfer: that of {giver} was gone unadopted for {witnesses}"
