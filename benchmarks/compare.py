"""Runs subjects in turn on the same work, and sums up their rounds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchmarks.arena import Arena, Round
from benchmarks.figures import Plan, Row, medians, percentile, progress
from benchmarks.meter import Monitor
from benchmarks.subjects import NO_LOCK, REDISSON
from benchmarks.work import Work

GLANCE = 0.1


def warm_up_java(arena: Arena, works: Sequence[Work], plan: Plan) -> dict[str, list[int]]:
    """Run each primitive flat out, alone and contended. The rates show if they levelled off."""
    stages: dict[str, Work] = {}
    for work in works:
        flat_out = replace(work, hold=0, pause=0, distance=0, replica=False)
        stages.setdefault(f"{work.primitive}, alone", replace(flat_out, processes=1, threads=1))
        if work.contended:
            stages.setdefault(f"{work.primitive}, contended", flat_out)
    rates = {}
    for stage, work in stages.items():
        # The first stage also compiles all that the others share.
        runs = (arena.run(work, REDISSON, plan.warm_up / 4) for _ in range(4 if rates else 8))
        rates[stage] = [round(_figures(run)["throughput"]) for run in runs]
        progress(f"warming up Redisson's {stage}: {rates[stage]} a second")
    return rates


def compare(arena: Arena, work: Work, subjects: Sequence[str], plan: Plan) -> dict[str, Any]:
    seconds = plan.seconds / 2 if work.brief else plan.seconds
    rounds: dict[str, list[Row]] = {subject: [] for subject in subjects}
    untimed = {subject: _count_commands(arena, work, subject, seconds / 4) for subject in subjects}
    for number in range(plan.rounds):
        first = number * len(subjects) // plan.rounds
        for subject in [*subjects[first:], *subjects[:first]]:
            rounds[subject].append(_figures(arena.run(work, subject, seconds)))
    table = {subject: _summary(rounds[subject], untimed[subject]) for subject in subjects}
    control = arena.run(work, NO_LOCK, GLANCE).violations if work.contended else None
    arena.dismiss_python()
    outcome = {"seconds": seconds, "table": table, "rounds": rounds, "without_lock": control}
    if link := arena.link(work):
        outcome["link_round_trip"] = link.round_trip()
    return outcome


def _count_commands(arena: Arena, work: Work, subject: str, seconds: float) -> Row:
    """Also opens the connections and loads the scripts, ahead of the timed rounds."""
    first = arena.run(work, subject, GLANCE)
    with Monitor(arena.server(work)) as monitor:
        counted = arena.run(work, subject, max(seconds, GLANCE))
    sent = monitor.sent - 2  # The round's own two INFOs.
    return {
        "commands": sent / max(counted.grants, 1),
        "scripted": monitor.scripted / max(counted.grants, 1),
        "violations": first.violations + counted.violations,
    }


def _figures(run: Round) -> Row:
    waits = sorted(wait / 1e6 for tally in run.tallies for wait in tally.waits)
    served = [tally.in_time for tally in run.tallies]
    grants = max(run.grants, 1)
    # The server's count of reads includes its replica's acknowledgements, and the link's does not.
    requests = run.traffic.requests if run.traffic else run.cost.reads
    row = {
        "throughput": sum(served) / run.seconds,
        "client_cpu": run.client_cpu * 1e6 / grants,
        "p50": percentile(waits, 0.5),
        "p99": percentile(waits, 0.99),
        "longest": waits[-1],
        "share": min(served) * len(served) / max(sum(served), 1),
        "round_trips": requests / grants,
        "server_cpu": run.cost.cpu * 1e6 / grants,
        "connections_opened": run.cost.connections,
        "gave_up": sum(tally.gave_up for tally in run.tallies),
        "violations": run.violations,
    }
    if run.traffic:
        row["link_cpu"] = run.traffic.cpu * 1e6 / grants
    return row


def _summary(rounds: Sequence[Row], untimed: Row) -> Row:
    """Medians, except for failures, which one round is enough to show."""
    violations = untimed["violations"] + sum(each["violations"] for each in rounds)
    gave_up = sum(each["gave_up"] for each in rounds)
    return medians(rounds) | untimed | {"violations": violations, "gave_up": gave_up}
