"""`redlock run`: flock(1) for a fleet."""

import argparse
import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence

from redlock_py import Client, Hold, Lock, LockLost, Unavailable
from redlock_py.cli.child import Child
from redlock_py.cli.guardian import Guardian, await_group, end_group
from redlock_py.cli.options import make_client
from redlock_py.cli.output import duration, say, who
from redlock_py.cli.status import LOST, OK, Failure
from redlock_py.cli.terminal import Terminal

LONGEST_GRACE = 2.0


class _Unsuccessful(Exception):
    """Tells `once` that the run has failed."""


def main(options: argparse.Namespace) -> int:
    with contextlib.suppress(_Unsuccessful), contextlib.ExitStack() as stack:
        client = stack.enter_context(contextlib.closing(make_client(options)))
        take = _wait_for_lock if options.once_within is None else _try_once
        if (hold := take(client, options, stack)) is None:
            return OK
        child, result = _supervise(hold, options.command, options.ttl)
        if result and options.retry_failed:
            hold.check()
            raise _Unsuccessful
    if child.unseen_interrupt:  # The command had the terminal, so our caller heard nothing.
        os.killpg(os.getpgrp(), signal.SIGINT)
    if child.interrupted:
        raise KeyboardInterrupt
    return result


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


def _supervise(hold: Hold, command: Sequence[str], ttl: float) -> tuple[Child, int]:
    """Run the command. However this ends, nothing of its process group is left running."""
    grace = min(ttl / 4, LONGEST_GRACE)
    with contextlib.ExitStack() as stack:
        guardian = Guardian(grace)
        stack.callback(guardian.dismiss)
        terminal = stack.enter_context(contextlib.closing(Terminal()))
        stack.enter_context(_reporting_lease(hold, guardian, grace))
        child = Child(terminal, guardian)
        stack.callback(lambda: terminal.take_back(child.group))
        child.start(command, {**os.environ, "REDLOCK_TOKEN": str(hold.token)})
        assert child.group
        stack.callback(end_group, child.group, grace)
        hold.on_lost(lambda _: child.wake())

        result = child.wait(lambda: hold.lost or guardian.alarmed)
        # The guardian may be what ended the command.
        if result is None or guardian.alarmed:
            raise _loss(hold, guardian)
        # Allow for a `tee` that is still writing, or a daemon on its way out of the group.
        if not await_group(child.group, grace):
            say(f"ending what the command left running, as lock {hold.name!r} is being released")
        return child, result


def _loss(hold: Hold, guardian: Guardian) -> Failure:
    try:
        hold.check()
        reason = guardian.alarm()
    except LockLost as error:
        reason = error.reason
    return Failure(
        f"lock {hold.name!r} was lost, and the command may be unfinished: {reason}", LOST
    )


@contextlib.contextmanager
def _reporting_lease(hold: Hold, guardian: Guardian, grace: float) -> Iterator[None]:
    """Keep telling the guardian how long the lease is sure to last."""
    done = threading.Event()

    def report() -> None:
        now = time.monotonic()
        if remaining := hold.remaining:  # After a loss we end the command ourselves, with grace.
            guardian.allow_until(now + remaining)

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
