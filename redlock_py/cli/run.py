"""`redlock run`: flock(1) for a fleet."""

import argparse
import contextlib
import logging
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from redlock_py import Client, Hold, Lock, LockLost, LockTimeout, Unavailable
from redlock_py.cli.child import ENDING, Child
from redlock_py.cli.guardian import program
from redlock_py.cli.guardian.handle import Guardian
from redlock_py.cli.guardian.main import Plan
from redlock_py.cli.options import CONTACT_TIME, make_client
from redlock_py.cli.output import Say, duration, say, who
from redlock_py.cli.status import LOST, NOT_EXECUTABLE, NOT_FOUND, OK, Failure
from redlock_py.cli.terminal import Terminal
from redlock_py.core.where import file_name
from redlock_py.recipes.once import NotBegun

LONGEST_GRACE = 2.0


class _Unsuccessful(Exception):
    """Tells `once` that the run has failed."""


def main(options: argparse.Namespace) -> int:
    once = options.once_within is not None
    with contextlib.suppress(_Unsuccessful), contextlib.ExitStack() as stack:
        # `once` rides out an outage for the client's ttl.
        client = make_client(options, options.ttl if once else CONTACT_TIME)
        stack.callback(client.close)
        client._defaults = replace(client._defaults, where=file_name(options.command[0]))
        guardian = Guardian(_plan(options))
        stack.callback(guardian.close)
        if once:
            hold = stack.enter_context(_run_once(client, options, guardian))
        else:
            hold = _wait_for_lock(client, options, stack)
        if hold is None:
            return OK
        child, result = _supervise(hold, guardian)
        if result:
            raise _Unsuccessful
    assert hold
    hold.check()  # The release keeps quiet about a loss while an exception is leaving its block.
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


@contextlib.contextmanager
def _run_once(
    client: Client, options: argparse.Namespace, guardian: Guardian
) -> Iterator[Hold | None]:
    """A run, which is taken back if anything keeps the command from starting."""
    try:  # Beforehand, as other hosts would skip until the run was taken back.
        program.check(guardian.plan.command, guardian.plan.environment)
    except OSError as error:
        raise _cannot_run(guardian.plan, error) from None
    handlers = {number: signal.getsignal(number) for number in ENDING}
    with contextlib.suppress(NotBegun), contextlib.ExitStack() as stack:
        hold = _enter_once(client, options, stack)
        # The block's exit may ride out an outage, with no command to pass these on to.
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, handler)
        try:
            yield hold
            return
        except BaseException as error:
            if guardian.started:
                raise
            obstacle = error
            raise NotBegun from error
    raise obstacle


def _enter_once(
    client: Client, options: argparse.Namespace, stack: contextlib.ExitStack
) -> Hold | None:
    name, watched = options.name, os.isatty(2)  # Under cron, any output would be mailed.
    logging.getLogger("redlock_py.once").addHandler(skip_warning := Say(name))
    # Riding out an outage is worth a line only at a terminal, and giving up always is.
    news = "still trying|show as dead" if watched else "show as dead"
    logging.getLogger("redlock_py").addHandler(outage_warning := Say(name))
    outage_warning.addFilter(lambda record: bool(re.search(news, record.msg)))

    def enter(wait: float | None) -> Hold | None:
        once = client.once(name, options.once_within, retry_failed=options.retry_failed, wait=wait)
        hold = stack.enter_context(once)
        if hold is None and watched and not skip_warning.spoke:
            say(f"skipped, as {name!r} is running or has run lately")
        return hold

    if watched and (options.timeout or 0) > 0:
        with contextlib.suppress(LockTimeout):
            return enter(0)
        with contextlib.suppress(Unavailable):  # The wait below rides out an outage.
            _announce_wait(client, name)
    return enter(options.timeout or None)  # With -n, a run that is under way means a skip.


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
    if options.pool is not None:
        return client.pool(name, options.pool, ttl=ttl, timeout=timeout)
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
        child.start(_variables(hold))
        try:
            child.wait(lambda: hold.lost)
        except OSError as error:
            raise _cannot_run(guardian.plan, error) from None
        if child.status is None or child.ended_for == "lease" or hold.lost:
            raise _cut_short(hold, child, guardian.plan)
    if child.ended_for:
        say(f"ended what the command left running, as lock {hold.name!r} is being released")
    return child, child.status


def _variables(hold: Hold) -> dict[bytes, bytes]:
    item = {} if hold.item is None else {b"REDLOCK_ITEM": os.fsencode(hold.item)}
    return {b"REDLOCK_TOKEN": b"%d" % hold.token, **item}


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

    while hold.remaining < 2 * grace:  # A hand-off's request for the full lease has failed.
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
