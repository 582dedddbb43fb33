"""Deliberately broken versions of what the second workload uses, and the violation for each."""

from dataclasses import replace

from redlock_py.core.target import Options
from redlock_py.recipes.election import BaseElection, BaseTerm, Changes
from tests.torture.mutants import in_lua, newcomers_go_first

PATCHED = (
    (Options, "patience"),
    (BaseElection, "__init__"),
    (BaseTerm, "ended"),
    (Changes, "next"),
)
TAKING_OVER = "  remove(hash, detached)\n  turn_away(hash, detached.id,"
ADOPTED = "  put(hash, hold)\nend\nreturn acquire(hash, asked)"


def after_init(owner, change):
    def apply():
        init = owner.__init__

        def changed(self, *arguments):
            init(self, *arguments)
            change(self)

        owner.__init__ = changed

    return apply


def once_is_a_single_try():
    Options.patience = 0


def tire(election):
    election._target = replace(election._target, patience=0)


def terms_outlast_their_lease():
    BaseTerm.ended = property(lambda term: term._stop.is_set)


def watch_repeats_the_first_leader():
    next_change = Changes.next

    async def or_first(changes):
        changed = await next_change(changes)
        changes.leader = changes.leader and vars(changes).setdefault("first", changes.leader)
        return changed

    Changes.next = or_first


MUTANTS = {
    "finished runs leave no mark": ("second run", in_lua("ending == DONE and released", "false")),
    "killed runs leave no mark": (
        "second run",
        in_lua("if not retry_failed then", "if false then"),
    ),
    "once is a single try": ("lost job", once_is_a_single_try),
    "reservations are taken for runs": (
        "lost job",
        in_lua("and 'reserved' or", "and 'running' or"),
    ),
    "runs end in silence": ("asleep at a run", in_lua("hash.ended[record.id] = true", "")),
    "runs under way are taken for done": ("wait given up", in_lua("or 'running'", "or 'done'")),
    "runs that never began stay": ("leftover", in_lua("take_back(hash, id .. RAN)", "")),
    "windows begin when a run ends": (
        "needless skip",
        in_lua("RAN, hold.since + ARGV[6]", "RAN, hash.now + ARGV[6]"),
    ),
    "terms outlast their lease": ("two leaders", terms_outlast_their_lease),
    "campaigns end in an outage": ("election given up", after_init(BaseElection, tire)),
    "new candidates go first": ("candidate order", newcomers_go_first("e")),
    "watch repeats the first leader": ("older term", watch_repeats_the_first_leader),
    "values are not kept": ("false leader", in_lua("found.terms}", "found.terms .. '?'}")),
    "watchers miss a new leader": (
        "stale watch",
        in_lua("hash.state.token ~= hash.stored.token", "false"),
    ),
    "transfers outlast their adoption": ("two adopters", in_lua(TAKING_OVER, "select('#',")),
    "transfers end early": (
        "gap",
        in_lua("DETACHED, hash.now + ARGV[6]", "DETACHED, hash.now + ARGV[6] / 2"),
    ),
    "adopters keep the token": (
        "adopted token",
        in_lua(ADOPTED, f"hold.token = detached.token {ADOPTED}"),
    ),
    "adoptions are refused early": (
        "lost transfer",
        in_lua("detached.ends > hash.now", "detached.ends > hash.now + 100000"),
    ),
    "failed adoptions use the transfer up": (
        "gap",
        in_lua("how == 'undo adopt' and hold", "false"),
    ),
    "latches open at one": (
        "latch opened early",
        in_lua("latch.seq >= latch.limit", "latch.seq >= latch.limit - 1"),
    ),
    "resent count-downs count again": (
        "latch count",
        in_lua("turn_away(hash, receipt, id .. note)  -- also", "-- also"),
    ),
    "resent count-downs forget that they opened": (
        "latch opener",
        in_lua("noted(OPENED) and 1", "noted(OPENED) and next(hash.changed) and 1"),
    ),
    "latches open in silence": (
        "asleep at a latch",
        in_lua("hash.ended[LATCH] = OPENED, 0, true", "hash.ended[LATCH] = OPENED, 0"),
    ),
    "waiters miss that a latch is gone": (
        "asleep at a latch",
        in_lua("ticket > 0 and latch.token ~= ticket", "false"),
    ),
    "count-downs are taken for a loss": (
        "latch given up",
        in_lua("latch.seq < ARGV[6] + 0", "latch.seq ~= ARGV[6] + 0"),
    ),
    "adoption ends a hold for its watchers": (
        "not free",
        in_lua(ADOPTED, f"hold.terms = asked.terms {ADOPTED}"),
    ),
    "fast releases wake no watcher": (
        "asleep at a free lock",
        in_lua("if watch or not (own", "if not (own"),
    ),
}
