"""Deliberately broken versions of what the second workload uses, and the violation for each."""

from dataclasses import replace

from redlock_py.core.target import Options
from redlock_py.recipes.election import BaseElection, BaseTerm, Changes
from tests.support.mutation import in_lua
from tests.torture.mutants import newcomers_go_first

PATCHED = (
    (Options, "patience"),
    (BaseElection, "__init__"),
    (BaseTerm, "ended"),
    (Changes, "next"),
)
RUNNING_IS_DONE = (
    "return with_state(reply, hold and is_reservation(hold.kind) and 'reserved' or 'done', hold)"
)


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
    "finished runs leave no mark": ("second run", in_lua(run_done="elseif false then")),
    "killed runs leave no mark": (
        "second run",
        in_lua(run_begun=""),
    ),
    "once is a single try": ("lost job", once_is_a_single_try),
    "reservations are taken for runs": (
        "lost job",
        in_lua(run_under_way="return with_state(reply, 'running', hold)"),
    ),
    "runs end in silence": ("asleep at a run", in_lua(hold_ended="")),
    "runs under way are taken for done": ("wait given up", in_lua(run_under_way=RUNNING_IS_DONE)),
    "runs that never began stay": ("leftover", in_lua(run_undone="")),
    "windows begin when a run ends": (
        "needless skip",
        in_lua(window="leave_behind(hash, hold, id .. RAN, hash.now + ARGV[6], DONE)"),
    ),
    "terms outlast their lease": ("two leaders", terms_outlast_their_lease),
    "campaigns end in an outage": ("election given up", after_init(BaseElection, tire)),
    "new candidates go first": ("candidate order", newcomers_go_first("e")),
    "watch repeats the first leader": ("older term", watch_repeats_the_first_leader),
    "values are not kept": (
        "false leader",
        in_lua(leader_reply="found.terms = found.terms .. '?' $"),
    ),
    "watchers miss a new leader": (
        "stale watch",
        in_lua(new_holder="local news = false"),
    ),
    "transfers outlast their adoption": (
        "two adopters",
        in_lua(transfer_removed="", transfer_moved=""),
    ),
    "transfers end early": (
        "gap",
        in_lua(transfer="leave_behind(hash, hold, id .. DETACHED, hash.now + ARGV[6] / 2)"),
    ),
    "adopters keep the token": (
        "adopted token",
        in_lua(adopted="hold.token = detached.token $"),
    ),
    "adoptions are refused early": (
        "lost transfer",
        in_lua(transfer_stands="$ and detached.ends > hash.now + 100000"),
    ),
    "failed adoptions use the transfer up": (
        "gap",
        in_lua(undo_adopt="elseif false then"),
    ),
    "adoption frees the item": ("shared item", in_lua(item_adopted="")),
    "latches open at one": (
        "latch opened early",
        in_lua(latch_is_open="return latch.seq >= latch.limit - 1"),
    ),
    "resent count-downs count again": (
        "latch count",
        in_lua(count_receipt=""),
    ),
    "resent count-downs forget that they opened": (
        "latch opener",
        in_lua(count_reply="return {'counted', noted(OPENED) and next(hash.changed) and 1 or 0}"),
    ),
    "latches open in silence": (
        "asleep at a latch",
        in_lua(latch_opens="$ hash.ended[LATCH] = nil"),
    ),
    "waiters miss that a latch is gone": (
        "asleep at a latch",
        in_lua(latch_gone="if false then"),
    ),
    "count-downs are taken for a loss": (
        "latch given up",
        in_lua(
            counts_lost="if ticket > 0 and latch.token == ticket and latch.seq ~= ARGV[6] + 0 then"
        ),
    ),
    "adoption ends a hold for its watchers": (
        "not free",
        in_lua(adopted="hold.terms = asked.terms $"),
    ),
    "fast releases wake no watcher": (
        "asleep at a free lock",
        in_lua(release_is_watched="watch = false $"),
    ),
}
