"""Deliberately broken locks, and the violation that the checker must report for each."""

import contextlib
import itertools

import redlock_py
from redlock_py import LockLost
from redlock_py.core.state import Claim
from tests.support.mutation import in_lua

UNPINNED = "keys in use are not pinned"  # It shows only on a server that evicts.


def newcomers_go_first(kinds):
    jump = f"if match(claim.kind, '[{kinds}]') then left, right = NOBODY, queue.head end"
    return in_lua(queued=f"{jump} $")


def leases_never_run_out():
    Claim.loss_at = lambda claim, now: claim.lease.loss


def release_says_nothing():
    release = redlock_py.Lock.release

    def quietly(lock):
        with contextlib.suppress(LockLost):
            release(lock)

    redlock_py.Lock.release = quietly


def holds_are_given_up():
    release, calls = redlock_py.Lock.release, itertools.count()

    def now_and_then(lock):
        if next(calls) % 20 == 0:
            lock.hold._session.losses.declare(lock.hold._held, "for no reason", 0)
        release(lock)

    redlock_py.Lock.release = now_and_then


def writes_are_not_sent():
    redlock_py.Pipeline.execute = lambda _: []


MUTANTS = {
    "writers ignore readers": (
        "exclusion",
        in_lua(exclusive_fits="return writers == 0"),
    ),
    "one permit too many": (
        "permit count",
        in_lua(permits_fit="if kind == 's' then limit = limit + 1 end $"),
    ),
    "tokens wrap around": (
        "token order",
        in_lua(grant_reply="return {'granted', claim.token % 100000 + 1}"),
    ),
    "newcomers go first": ("fair order", newcomers_go_first("f")),
    "readers go first": ("read/write order", newcomers_go_first("r")),
    "new permits go first": ("permit order", newcomers_go_first("s")),
    "keys never expire": ("leftover", in_lua(expiry="")),
    "permits are never given": (
        "progress",
        in_lua(permits_fit="if kind == 's' then return false end"),
    ),
    "leases never run out": ("exclusion", leases_never_run_out),
    "release says nothing": ("hidden loss", release_says_nothing),
    "holds are given up": ("false loss", holds_are_given_up),
    "writes are not sent": ("dropped write", writes_are_not_sent),
    UNPINNED: (
        "exclusion",
        in_lua(
            pins="pins = false,",
            fast_pins="local needed = now + math.max(ttl, LINGER)",
            heartbeat_pins="local pins = false",
        ),
    ),
}


def apply(name):
    MUTANTS[name][1]()
