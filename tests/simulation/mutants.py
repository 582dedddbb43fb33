"""Deliberately broken locks: those of the fault run, faults that the library once had, and more."""

import contextlib
import itertools
from unittest import mock

from redlock_py import LockLost
from redlock_py.asyncio import Lock, Pipeline
from redlock_py.core.state import Claim
from redlock_py.core.strays import Strays
from redlock_py.stores import scripts
from redlock_py.stores.native.janitor import Janitor
from redlock_py.stores.primary import PrimaryStore
from redlock_py.stores.results import Release
from redlock_py.transport.connection import Posted
from redlock_py.transport.replicas import AllReplicas
from tests.simulation import coordination_mutants, limiter_mutants
from tests.support.mutation import in_lua, rewrite
from tests.torture import mutants as torture

RUN_COMMANDS = "run_commands(ARGV, 1 + holds * WORDS_PER_HOLD)"

PATCHED = (
    (Claim, "loss_at"),
    (Posted, "has_succeeded"),
    (Lock, "release"),
    (Pipeline, "execute"),
    (PrimaryStore, "read_release"),
    (Strays, "suspect"),
    (AllReplicas, "_wait_for_late"),
    (Janitor, "note_use"),
    *coordination_mutants.PATCHED,
    *limiter_mutants.PATCHED,
)
"""What a mutant may replace, besides the scripts."""


def release_says_nothing():
    release = Lock.release

    async def quietly(lock):
        with contextlib.suppress(LockLost):
            await release(lock)

    Lock.release = quietly


def holds_are_given_up():
    release, calls = Lock.release, itertools.count()

    def now_and_then(lock):
        if next(calls) % 20 == 0:
            lock.hold._session.losses.declare(lock.hold._claims[0], "for no reason", 0)
        return release(lock)

    Lock.release = now_and_then


def writes_are_not_sent():
    async def execute(pipeline):
        return []

    Pipeline.execute = execute


def resent_release_takes_absent_for_success():
    read = PrimaryStore.read_release

    def trusting(store, claim, request, reply):
        result = read(store, claim, request, reply)
        absent = result in (Release.ABSENT, Release.GONE)
        return Release.DONE if absent and request.unanswered else result

    PrimaryStore.read_release = trusting


def restored_waiters_stay():
    Strays.suspect = lambda strays, resource: None


def deposed_primary_is_believed():
    async def go_on(*_):
        pass

    AllReplicas._wait_for_late = go_on


def full_lease_is_taken_for_granted():
    Posted.has_succeeded = lambda posted: True


def nobody_tidies():
    Janitor.note_use = lambda janitor: None


ASYNCIO_COUNTERPARTS = {
    torture.release_says_nothing: release_says_nothing,
    torture.holds_are_given_up: holds_are_given_up,
    torture.writes_are_not_sent: writes_are_not_sent,
}

MUTANTS = {
    name: (violation, ASYNCIO_COUNTERPARTS.get(apply, apply))
    for name, (violation, apply) in torture.MUTANTS.items()
} | {
    "resent release takes absent for success": (
        "hidden loss",
        resent_release_takes_absent_for_success,
    ),
    "restored waiters stay": ("progress", restored_waiters_stay),
    "late pipelines act": ("late write", in_lua(late_pipeline="")),
    "late forced releases act": (
        "late force",
        in_lua(force_scope="if hold and hold.status == HOLDER then"),
    ),
    "late acquires act after a release": (
        "late acquire",
        in_lua(release_tombstone=""),
    ),
    "late acquires bring back a hold": (
        "late acquire",
        in_lua(expiry_tombstone=""),
    ),
    "deposed primary is believed": ("exclusion", deposed_primary_is_believed),
    "full lease is taken for granted": ("exclusion", full_lease_is_taken_for_granted),
    "tombstones do not pin": ("late acquire", in_lua(tombstone_pins="local keep = false")),
    "nobody tidies": ("leftover", nobody_tidies),
    "heartbeats outlast a step of the clock": (
        "leftover",
        in_lua(heartbeat_bound=""),
    ),
    "items are given twice": (
        "shared item",
        in_lua(item_free="free, item = digest, ARGV[index] $"),
    ),
    # The rest are for the checks that no mutant above would show to work.
    "live waiters are dropped": (
        "lost place",
        in_lua(is_subscribed="or redis.pcall('PUBSUB', 'NUMSUB', channel)[2] == 0"),
    ),
    "killed waiters get offers": ("progress", in_lua(is_subscribed="or true")),
    "waiters that give up stay": (
        "leftover",
        in_lua(removal="if held then $ end"),
    ),
    "leases are too long": ("leftover", in_lua(lease="ttl = 2 * ttl $")),
    "renewals hide a loss": ("hidden loss", in_lua(renewal_lost="return 'renewed'")),
    "writes need no hold": (
        "unfenced write",
        in_lua(write_refused=f"return {{'applied', {RUN_COMMANDS}}}"),
    ),
    "refused writes are applied": (
        "refused write",
        in_lua(write_refused=f"{RUN_COMMANDS} $"),
    ),
    "a script fails": (
        "error",
        in_lua(late_acquire="if is_late(hash, asked) then error('broken') end"),
    ),
}
OF_LOCKS = tuple(MUTANTS)
MUTANTS |= coordination_mutants.MUTANTS | limiter_mutants.MUTANTS


@contextlib.contextmanager
def applied(name):
    with contextlib.ExitStack() as stack:
        for owner, attribute in PATCHED:
            stack.enter_context(mock.patch.object(owner, attribute, getattr(owner, attribute)))
        for script in scripts.ALL.values():
            stack.callback(rewrite, script, script.source)
        MUTANTS[name][1]()
        yield
