"""The targets that this library sets itself, and whether the results meet them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.figures import Results, number
from benchmarks.rate import cost, scripts, share
from benchmarks.rate.subjects import LIMITS
from benchmarks.rate.subjects import OURS as OUR_LIMITER
from benchmarks.solo import (
    SOLOS,
    bytecodes,
    crowd,
    lingering,
    listeners,
    newcomer,
    queues,
    quorum,
    round_trips,
    stalled,
    waited,
    waking,
)
from benchmarks.solo.faces import FACES
from benchmarks.subjects import (
    ALL_PEERS,
    ALL_PYTHON_PEERS,
    LABELS,
    OURS,
    PEERS,
    PYTHON_PEERS,
    REDISSON,
)
from benchmarks.work import COMPARISONS

RELATIONS = {
    "at least": operator.ge,
    "above": operator.gt,
    "at most": operator.le,
    "under": operator.lt,
    "exactly": operator.eq,
}
FIGURES = {
    "throughput": "throughput",
    "client_cpu": "client CPU for each",
    "p99": "p99 wait",
    "longest": "longest wait",
    "share": "least-served worker's part of an equal share",
    "round_trips": "round trips per acquisition",
    "gave_up": "turns that ended in an error",
}
GROUPS = {
    **dict.fromkeys([PEERS, ALL_PEERS], "the best peer"),
    **dict.fromkeys([PYTHON_PEERS, ALL_PYTHON_PEERS], "the best Python peer"),
}
TIMES = "\N{MULTIPLICATION SIGN}"


class Reading(NamedTuple):
    value: float
    note: str = ""


class Target(NamedTuple):
    scenario: str
    wording: str  # With a `{}` for the relation and the bound.
    relation: str
    bound: float
    unit: str
    read: Callable[[Results], Reading]  # Raises `KeyError` if it was not measured.


def own(scenario: str, figure: str, relation: str, bound: float, unit: str = "") -> Target:
    def read(results: Results) -> Reading:
        value = results["comparisons"][scenario]["table"][OURS][figure]
        # A background ping or renewal adds a round trip to some thousands.
        return Reading(round(value, 2) if figure == "round_trips" else value)

    return Target(scenario, f"{FIGURES[figure]} {{}}", relation, bound, unit, read)


def versus(scenario: str, figure: str, relation: str, bound: float, *rivals: str) -> Target:
    def read(results: Results) -> Reading:
        table = results["comparisons"][scenario]["table"]
        ran = [rival for rival in rivals if rival in table]
        pick = max if figure == "throughput" else min
        best = pick(ran, key=lambda rival: table[rival][figure], default=rivals[0])
        note = LABELS[best] if len(rivals) > 1 else ""
        note += _absent(ran, rivals)
        return Reading(_ratio(table[OURS][figure], table[best][figure]), note)

    wording = f"{FIGURES[figure]} {{}} that of {GROUPS.get(rivals) or LABELS[rivals[0]]}"
    return Target(scenario, wording, relation, bound, TIMES, read)


def longest_versus_fastest(scenario: str, bound: float) -> Target:
    """Against the peer with the highest throughput, which need not have the shortest waits."""

    def read(results: Results) -> Reading:
        table = results["comparisons"][scenario]["table"]
        ran = [peer for peer in ALL_PEERS if peer in table]
        fastest = max(ran, key=lambda peer: table[peer]["throughput"], default=REDISSON)
        ratio = _ratio(table[OURS]["longest"], table[fastest]["longest"])
        return Reading(ratio, LABELS[fastest] + _absent(ran, ALL_PEERS))

    wording = "longest wait {} that of the peer with the best throughput"
    return Target(scenario, wording, "under", bound, TIMES, read)


def trips(row: str, replica: bool, bound: int) -> Target:
    """The worse of the two faces. The time beyond a whole number is that of the CPU."""

    def read(results: Results) -> Reading:
        figures = results["solos"]["round-trips"][row]
        worst = max(figures[round_trips.column(face, replica)] for face in FACES)
        return Reading(round(worst, 0), f"timed at {number(worst)}")

    wording = f"{row}, {'with a' if replica else 'no'} replica: {{}}"
    return Target("round-trips", wording, "at most", bound, "", read)


def stretch(target: Target) -> Target:
    return target._replace(wording=f"stretch: {target.wording}")


def cell(scenario: str, row: str, column: str, relation: str, bound: float) -> Target:
    what, unit = _split(column)

    def read(results: Results) -> Reading:
        return Reading(results["solos"][scenario][row][column])

    return Target(scenario, f"{row}: {what} {{}}", relation, bound, unit, read)


def growth(scenario: str, row: str, base: str, column: str, bound: float) -> Target:
    def read(results: Results) -> Reading:
        table = results["solos"][scenario]
        return Reading(_ratio(table[row][column], table[base][column]))

    wording = f"{row} against {base}: {_split(column)[0]} {{}}"
    return Target(scenario, wording, "at most", bound, TIMES, read)


def growth_across(scenario: str, row: str, column: str, base: str, bound: float) -> Target:
    def read(results: Results) -> Reading:
        figures = results["solos"][scenario][row]
        return Reading(_ratio(figures[column], figures[base]))

    return Target(scenario, f"{row}: {column} against {base} {{}}", "at most", bound, TIMES, read)


def grant_time(row: str, bound: float) -> Target:
    def read(results: Results) -> Reading:
        times = results["solos"]["limiter-grant"][row]
        return Reading(_ratio(times[cost.column(OUR_LIMITER)], times[cost.column(LIMITS)]))

    return Target("limiter-grant", f"{row}: {{}} that of {LIMITS}", "at most", bound, TIMES, read)


def _absent(ran: Sequence[str], rivals: Sequence[str]) -> str:
    return f"; only {len(ran)} of {len(rivals)} peers ran" if len(ran) < len(rivals) else ""


def _split(column: str) -> tuple[str, str]:
    what, _, unit = column.partition(", ")
    return what, unit and f" {unit}"


def _ratio(value: float, base: float) -> float:
    return value / base if base else float("inf")


HELD = ("10,000 locks", "100,000 locks")
CPU, MEMORY = "client CPU per lock, µs a second", "client memory per lock, bytes"
TARGETS = [
    growth_across("bytecodes", "one replica", "threads", bytecodes.PEER, 0.65),
    *(
        growth("newcomer", newcomer.OURS, newcomer.PEER, column, bound)
        for column, bound in ((newcomer.TIME, 1), (newcomer.CPU, 0.8), (newcomer.START, 1.25))
    ),
    versus("uncontended+1ms+replica", "throughput", "at least", 0.97, "redis-py"),
    versus("asyncio+1ms+replica", "throughput", "at least", 0.95, "redis-py"),
    *(
        target
        for many, rate, cpu in (("256-tasks", 2, 0.35), ("64-threads", 1.35, 0.55))
        for target in (
            versus(f"{many}+1ms+replica", "throughput", "at least", rate, "redis-py"),
            versus(f"{many}+1ms+replica", "client_cpu", "at most", cpu, "redis-py"),
            own(f"{many}+1ms+replica", "gave_up", "exactly", 0),
            versus(f"{many}+20ms+replica", "throughput", "at least", 1, "redis-py"),
            own(f"{many}+20ms+replica", "gave_up", "exactly", 0),
        )
    ),
    versus("paced+1ms", "throughput", "at least", 1.1, *ALL_PEERS),
    longest_versus_fastest("paced+1ms", 0.6),
    versus("paced+1ms", "longest", "under", 0.6, *ALL_PEERS),
    versus("paced+1ms+replica", "throughput", "at least", 0.75, *PEERS),
    stretch(versus("paced+1ms+replica", "throughput", "at least", 1, *PEERS)),
    longest_versus_fastest("paced+1ms+replica", 0.6),
    *(
        target
        for replica in (False, True)
        for target in (
            trips(round_trips.PLAIN, replica, 2),
            trips(round_trips.NESTED, replica, 2),
            trips(round_trips.FENCED, replica, 4),
            trips(round_trips.MULTI, replica, 3),
            stretch(trips(round_trips.MULTI, replica, 2)),
            trips(round_trips.HAND_OFF, replica, 2 if replica else 1),
        )
    ),
    stretch(trips(round_trips.HAND_OFF, True, 1)),
    cell("waited", waited.ROW, waited.CLIENT_CPU, "under", 10),
    *(
        cell("waited", waited.ROW, column, "exactly", 0)
        for column in (waited.FAILED, waited.MISSING, waited.OVERTAKEN)
    ),
    *(cell("crowd", crowd.ROW, each, "exactly", 0) for each in (crowd.ERRORS, crowd.UNFINISHED)),
    cell("lingering", lingering.ROW, lingering.SCRIPTS, "exactly", 0),
    stretch(cell("lingering", lingering.ROW, lingering.MEMORY, "under", 370)),
    versus("uncontended", "throughput", "at least", 1.5, "redis-py"),
    versus("uncontended", "throughput", "above", 1, REDISSON),
    own("uncontended", "round_trips", "at most", 2),
    versus("tight", "throughput", "at least", 0.9, *PEERS),
    own("tight", "longest", "under", 50, " ms"),
    own("tight", "share", "at least", 0.5),
    versus("paced", "throughput", "at least", 0.95, *ALL_PEERS),
    versus("paced", "p99", "under", 1, *ALL_PEERS),
    versus("paced", "p99", "at most", 0.8, *ALL_PYTHON_PEERS),
    versus("paced", "longest", "under", 1, *ALL_PEERS),
    own("paced", "round_trips", "at most", 3.2),
    versus("threads", "throughput", "at least", 1, *PEERS),
    versus("threads", "p99", "at most", 0.5, *PYTHON_PEERS),
    versus("threads", "longest", "at most", 0.5, *PYTHON_PEERS),
    *(
        versus(scenario, "throughput", "at least", 1, REDISSON)
        for scenario in ("fair-tight", "fair-paced", "rw-tight", "rw-paced")
    ),
    versus("asyncio", "throughput", "at least", 1.3, "redis-py"),
    cell("idle", "50 threads", "commands a second", "at most", 2),
    cell("tasks", "1,000 tasks", "counter", "exactly", 1000),
    cell("tasks", "1,000 tasks", "connections opened", "at most", 10),
    cell("watchdog", "1,000 locks", "renewed", "exactly", 1000),
    cell("watchdog", "1,000 locks", "threads", "exactly", 1),
    cell("watchdog", "1,000 locks", "commands per period", "at most", 20),
    *(cell("held", row, "lost", "exactly", 0) for row in HELD),
    *(cell("held", row, MEMORY, "under", 2000) for row in HELD),
    *(growth("held", HELD[1], HELD[0], column, 1) for column in (CPU, MEMORY)),
    *(growth(scenario, "1,000", "10", queues.COST, 2) for scenario in ("queue", "readers")),
    cell("killed", "50 killed", stalled.DELAY, "under", 200),
    # The aim is "about 3 s".
    *(cell("frozen", row, stalled.DELAY, "at most", 3500) for row in ("2 frozen", "8 frozen")),
    *(
        growth("quorum", state, "healthy", step, 2)
        for state in ("2 down", "2 black-holed")
        for step in quorum.STEPS
    ),
    *(cell("succession", face, "longest, ms", "at most", 10) for face in FACES),
    *(cell("waking", row, "longest, ms", "at most", 100) for row in waking.ROWS),
    *(grant_time(row, 2) for row in cost.FILLS),
    *(stretch(grant_time(row, 1)) for row in cost.FILLS),
    cell("limiter-memory", cost.ONE_GRANT, cost.BYTES, "under", 400),
    *(cell("limiter-memory", row, cost.BYTES, "under", 8000) for row in cost.WINDOWS),
    *(cell("limiter-pauses", row, scripts.LONGEST, "at most", 2) for row in scripts.CASES),
    *(cell("limiter-share", str(run), share.SHARE, "at least", 98) for run in share.OWN_RUNS),
    cell("losses", "forced release", "longest, ms", "at most", 100),
    cell("losses", "restart", "longest, ms", "at most", 1500),
    cell("listeners", listeners.NOBODY, listeners.COST, "under", 2),
    cell("simple-wake", "redis-py to simple_lock", "longest, ms", "at most", 100),
    cell("java-wake", "Java to Python", "longest, ms", "under", 50),
    cell("java-wake", "Python to Java", "longest, ms", "under", 50),
]


def verdicts(results: Results) -> Iterator[Sequence[str]]:
    """The work, target, measured value and verdict, for each target of the scenarios asked for."""
    for target in TARGETS:
        if target.scenario not in results["scenarios"]:
            continue
        title = (COMPARISONS | SOLOS)[target.scenario].title
        wording = target.wording.format(f"{target.relation} {number(target.bound)}{target.unit}")
        try:
            value, note = target.read(results)
        except KeyError:
            yield title, wording, "", "not measured"
            continue
        measured = number(value) + target.unit + (f" ({note})" if note else "")
        met = RELATIONS[target.relation](value, target.bound)
        yield title, wording, measured, "met" if met else "**missed**"
