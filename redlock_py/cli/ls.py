"""`redlock ls`: who holds what, who waits, and who will wait for ever."""

import argparse
import json
import os
import reprlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from redlock_py import Client, HolderInfo, LockInfo, Unavailable, WaiterInfo
from redlock_py.cli.deadlocks import Wait, cycles, endless_waits
from redlock_py.cli.options import make_client, place_of
from redlock_py.cli.output import duration, printable, say, table, who
from redlock_py.cli.status import OK
from redlock_py.stores.base import OWN_HASH

REFRESH = 1.0
CLEAR_SCREEN = "\x1b[H\x1b[2J"
HEADINGS = ("NAME", "KIND", "STATE", "HOST", "PID", "OWNER", "FOR", "LEASE", "TOKEN", "WHERE")


@dataclass(frozen=True)
class Report:
    locks: list[LockInfo]
    deadlocks: list[list[Wait]]


def main(options: argparse.Namespace) -> int:
    with make_client(options) as client:
        place = place_of(client, options)
        _show(_survey(client, options.pattern), options, place)
        while options.watch:
            time.sleep(REFRESH)
            try:
                _show(_survey(client, options.pattern), options, place)
            except Unavailable as error:  # A failover is just when somebody is watching.
                say(str(error))
    return OK


def _survey(client: Client, pattern: str) -> Report:
    locks = client.list(pattern)
    contended = {lock.name for lock in locks if lock.waiters}
    if not contended:
        return Report(locks, [])
    # A cycle may pass through names that the pattern leaves out.
    waits = endless_waits(locks if pattern == "*" else client.list())
    if waits:
        # Names are read one after another, so a busy system can show a cycle that never was.
        lasting = set(endless_waits(client.list()))
        waits = [wait for wait in waits if wait in lasting]
    return Report(locks, [ring for ring in cycles(waits) if contended & {w.name for w in ring}])


def _show(report: Report, options: argparse.Namespace, place: str) -> None:
    if options.json:
        text = json.dumps(asdict(report))
    else:
        matching = "" if options.pattern == "*" else f" that match {options.pattern!r}"
        text = "\n".join(_lines(report)) or printable(f"no locks{matching} {place}")
        if options.watch:
            text = f"{CLEAR_SCREEN if os.isatty(1) else ''}{time.strftime('%X')}\n{text}\n"
    print(text, flush=True)


def table_of(locks: Sequence[LockInfo]) -> list[str]:
    rows = [row for lock in locks for row in _rows(lock)]
    return table([HEADINGS, *rows]) if rows else []


def _lines(report: Report) -> Iterator[str]:
    yield from table_of(report.locks)
    for ring in report.deadlocks:
        yield "\nDEADLOCK"
        for wait in ring:
            how = "behind" if wait.token is None else "held by"
            yield f"  {who(wait.waiter)} waits for {wait.name!r}, {how} {who(wait.blocker)}"


def _rows(lock: LockInfo) -> Iterator[Sequence[str]]:
    kind = lock.kind if lock.limit is None else f"{lock.kind}({lock.limit})"

    def row(verb: str, claim: HolderInfo | WaiterInfo, *rest: str) -> Sequence[str]:
        state = f"{verb} {_terms(lock, claim)}".rstrip()
        party = (claim.host, str(claim.pid or "-"), claim.owner)
        return (lock.name, kind, state, *party, *rest, claim.where or "-")

    for holder in lock.holders:
        times = map(duration, (holder.held_for, holder.lease_left))
        verb = "holds" if holder.depth else "detached"
        if lock.kind in OWN_HASH:
            verb = OWN_HASH[lock.kind].verb
        elif lock.kind == "once":
            verb = holder.state or "reserved"
        yield row(verb, holder, *times, str(holder.token))
    for waiter in lock.waiters:
        verb = "watches" if waiter.mode == "watch" else "waits"
        yield row(verb, waiter, duration(waiter.waited_for), "-", "-")


def _terms(lock: LockInfo, claim: HolderInfo | WaiterInfo) -> str:
    words = []
    if isinstance(claim, HolderInfo) and claim.item is not None:
        words.append(reprlib.repr(claim.item))
    elif claim.mode == "permit":
        words.append(str(claim.permits))
    elif claim.mode == "read":
        words.append("read")
    elif lock.kind == "rw_lock" and claim.mode == "exclusive":
        words.append("write")
    if isinstance(claim, HolderInfo) and claim.value:
        words.append(reprlib.repr(claim.value))
    if isinstance(claim, HolderInfo) and claim.depth > 1:
        words.append(f"x{claim.depth}")
    return " ".join(words)
