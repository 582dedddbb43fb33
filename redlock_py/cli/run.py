"""`redlock run`: flock(1) for a fleet."""

import argparse
import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator

from redlock_py import Client, Hold, Lock, LockLost, Unavailable
from redlock_py.cli.child import Child
from redlock_py.cli.guardian import program
from redlock_py.cli.guardian.handle import Guardian
from redlock_py.cli.guardian.main import Plan
from redlock_py.cli.options import make_client
from redlock_py.cli.output import duration, say, who
from redlock_py.cli.status import LOST, NOT_EXECUTABLE, NOT_FOUND, OK, Failure
from redlock_py.cli.terminal import Terminal

LONGEST_GRACE = 2.0


class _Unsuccessful(Exception):
    """Tells `once` that the run has failed."""


def main(options: argparse.Namespace) -> int:
    with contextlib.suppress(_Unsuccessful), contextlib.ExitStack() as stack:
        client = stack.enter_context(contextlib.closing(make_client(options)))
        plan = _plan(options)
        guardian = stack.enter_context(contextlib.closing(Guardian(plan)))
        take = _wait_for_lock if options.once_within is None else _try_once
        if (hold := take(client, options, stack)) is None:
            return OK
        child, result = _supervise(hold, guardian)
        if result and options.retry_failed:
            hold.check()
            raise _Unsuccessful
    if child.unseen_interrupt:  # The command had the terminal, so our caller heard nothing.
        os.killpg(os.getpgrp(), signal.SIGINT)
    if child.interrupted:
        raise KeyboardInterrupt
    return result


def _plan(options: argparse.Namespace) -> Plan:
    command = [os.fsencode(word) for word in options.command]
    grace = min(options.ttl / 4, LONGEST_GRACE)
    return Plan(command, program.callers_environment(), grace, options.max_hold)


def _cannot_run(plan: Plan, error: OSError) -> Failure:
    return Failure(
        f"cannot run {os.fsdecode(plan.command[0])!r}: {error.strerror}",
        NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE,
    )


def _try_once(
    client: Client, options: argparse.Namespace, stack: contextlib.ExitStack
) -> Hold | None:
    name, within, retry_failed = options.name, options.once_within, options.retry_failed
    once = client.once(name, within, retry_failed=retry_failed, ttl=options.ttl)
    client.start()  # Unlike the try itself, this rides out a short stall.
    hold = stack.enter_context(once)
    if hold is None and os.isatty(2):  # Under cron, any output would be mailed.
        say(f"skipped, as {name!r} is running or has run lately")
    return hold


def _wait_for_lock(
    client: Client, options: argparse.Namespace, stack: contextlib.ExitStack
) -> Hold:
    lock = _lock(client, options)
    if os.isatty(2) and options.timeout != 0:
        with contextlib.suppress(Unavailable):  # The wait below rides out an outage.
            if hold := stack.enter_context(lock.attempt()):
                return hold
            _announce_wait(client, lock.name)
    return stack.enter_context(lock)


def _lock(client: Client, options: argparse.Namespace) -> Lock:
    name, ttl, timeout = options.name, options.ttl, options.timeout
    if options.shared:
        return client.rw_lock(name, ttl=ttl, timeout=timeout).read
    if options.limit is not None:
        return client.semaphore(name, options.limit, ttl=ttl, timeout=timeout)
    return client.lock(name, ttl=ttl, timeout=timeout)


def _announce_wait(client: Client, name: str) -> None:
    if (info := client.inspect(name)) is None:
        return
    parts = [f"waiting for lock {name!r}"]
    if info.holders:
        parts.append(f"held by {who(info.holders[0])} for {duration(info.holders[0].held_for)}")
    if len(info.holders) > 1:
        parts.append(f"and by {len(info.holders) - 1} more")
    if info.waiters:
        parts.append(f"{len(info.waiters)} waiting ahead")
    say(", ".join(parts))


def _supervise(hold: Hold, guardian: Guardian) -> tuple[Child, int]:
    """Run the command. However this ends, none of its processes is left running."""
    with contextlib.ExitStack() as stack:
        terminal = stack.enter_context(contextlib.closing(Terminal()))
        stack.callback(terminal.take_back, guardian.group)
        stack.callback(guardian.close)
        stack.enter_context(_reporting_lease(hold, guardian))
        child = Child(terminal, guardian)
        hold.on_lost(lambda _: child.wake())
        child.start(hold.token)
        try:
            child.wait(lambda: hold.lost)
        except OSError as error:
            raise _cannot_run(guardian.plan, error) from None
        if child.status is None or child.ended_for == "lease" or hold.lost:
            raise _cut_short(hold, child, guardian.plan)
    if child.ended_for:
        say(f"ended what the command left running, as lock {hold.name!r} is being released")
    return child, child.status


def _cut_short(hold: Hold, child: Child, plan: Plan) -> Failure:
    reason = "the process that guards the command was killed"
    if child.ended_for == "lease":
        reason = "its lease was not renewed in time (server unreachable, or redlock stopped)"
    try:
        hold.check()
    except LockLost as error:
        reason = error.reason
    if child.ended_for == "max_hold":
        reason = f"it was held for longer than --max-hold ({plan.max_hold:g} s)"
    return Failure(
        f"lock {hold.name!r} was lost, and the command may be unfinished: {reason}", LOST
    )


@contextlib.contextmanager
def _reporting_lease(hold: Hold, guardian: Guardian) -> Iterator[None]:
    """Keep telling the guardian how long the lease is sure to last."""
    grace, done = guardian.plan.grace, threading.Event()

    def report() -> None:
        now = time.monotonic()
        if remaining := hold.remaining:  # After a loss the command still gets its grace.
            guardian.tell("until", now + remaining)

    def keep_reporting() -> None:
        while not done.wait(grace / 2):
            report()

    while hold.remaining < 2 * grace:  # A hand-off begins with a short lease.
        if hold.wait_lost(0.005):
            hold.check()
    report()
    thread = threading.Thread(target=keep_reporting, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
