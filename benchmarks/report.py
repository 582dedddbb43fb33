"""Results as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from benchmarks.figures import Results, Table, number
from benchmarks.solo import SOLOS
from benchmarks.subjects import LABELS
from benchmarks.targets import verdicts
from benchmarks.work import COMPARISONS

COLUMNS = {
    "throughput": "Acquisitions a second",
    "client_cpu": "Client CPU, µs",
    "p50": "p50 wait, ms",
    "p99": "p99 wait, ms",
    "longest": "Longest wait, ms",
    "share": "Least share",
    "round_trips": "Round trips",
    "commands": "Commands",
    "scripted": "Calls in Lua",
    "server_cpu": "Server CPU, µs",
    "link_cpu": "Link CPU, µs",
}
LEGEND = (
    "A wait that is running when its round ends is followed to its end. *Least share* is what the "
    "least-served worker got, where 1 is an equal share. CPU, round trips, commands that clients "
    "sent and calls in Lua are per acquisition. Client CPU is that of the workers' processes, with "
    "all their threads, and server CPU is the primary's. The link is the process that makes the "
    "server seem far away. Requests that travel together count as one round trip. Commands and "
    "calls are counted in a separate, untimed round. Redisson's processes are independent clients "
    "in one warm JVM, whose CPU is read in steps of 10 ms."
)


def markdown(results: Results) -> str:
    return "\n\n".join(_blocks(results))


def _blocks(results: Results) -> Iterator[str]:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    yield f"{machine['cpu']}, {machine['cores']} cores, {machine['system']}. {versions}."
    if results["comparisons"]:
        yield LEGEND
    for name, comparison in results["comparisons"].items():
        yield f"### {COMPARISONS[name].title}"
        rows = {
            LABELS[subject]: {heading: row[key] for key, heading in COLUMNS.items() if key in row}
            for subject, row in comparison["table"].items()
        }
        yield _figures(rows)
        yield " ".join(_notes(comparison, results["plan"]["rounds"]))
    for name, table in results["solos"].items():
        yield f"### {SOLOS[name].title}"
        yield _figures(table)
    if judged := list(verdicts(results)):
        yield "### Targets"
        yield _table(["Work", "Target", "Measured", "Verdict"], ["---"] * 4, judged)


def _notes(comparison: dict[str, Any], rounds: int) -> Iterator[str]:
    yield f"Rounds: {rounds} of {comparison['seconds']:g} s, interleaved; the figures are medians."
    if round_trip := comparison.get("link_round_trip"):
        yield f"A PING over the idle link took {number(round_trip * 1e3)} ms."
    rows = comparison["table"]
    for subject, row in rows.items():
        if row["gave_up"]:
            yield f"{LABELS[subject]} ended {row['gave_up']:,} turns in a timeout or an error."
        if row["violations"]:
            yield f"**{LABELS[subject]} broke exclusion: {row['violations']:,} counter errors.**"
    control = comparison["without_lock"]
    if control is not None and not any(row["violations"] for row in rows.values()):
        yield f"The shared counter was exact with each lock, and had {control:,} errors with none."


def _figures(table: Table) -> str:
    columns = next(iter(table.values()))
    headings = [re.sub(r"^[a-z](?!\d)", lambda m: m[0].upper(), each) for each in columns]
    rows = ([label, *map(number, row.values())] for label, row in table.items())
    return _table(["", *headings], ["---", *["---:"] * len(headings)], rows)


def _table(headings: Sequence[str], rules: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rules, *rows))
