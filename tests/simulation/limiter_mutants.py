"""Deliberately broken rate limiters, and the violation for each."""

from redlock_py.core.turns import Turns
from redlock_py.recipes import spending
from redlock_py.recipes.limiter import BaseRateLimiter
from redlock_py.recipes.spending import Spending
from tests.support.mutation import in_lua

PATCHED = (
    (BaseRateLimiter, "_pause_for"),
    (Spending, "_answer"),
    (Spending, "_refunds"),
    (spending, "LATE_LEAST"),
    (Turns, "_move"),
)


def pauses_are_halved():
    pause_for = BaseRateLimiter._pause_for
    BaseRateLimiter._pause_for = lambda limiter, seconds: pause_for(limiter, seconds / 2)


def late_grants_are_not_given_back():
    refunds = Spending._refunds
    Spending._refunds = lambda call: refunds(call)[:0]


def late_grants_are_used():
    spending.LATE_LEAST = 3600


def grants_ahead_are_used_at_once():
    answer = Spending._answer
    Spending._answer = lambda call, granted, delay, window: answer(
        call, granted, 0 if granted else delay, window
    )


def new_spenders_go_first():
    move = Turns._move

    def move_to_the_front(turns, turn, *arguments):
        turn.order = (-abs(turn.order[0]), *turn.order[1:])
        return move(turns, turn, *arguments)

    Turns._move = move_to_the_front


MUTANTS = {
    "permits come back early": (
        "rate exceeded",
        in_lua(window_start="$ + 20000"),
    ),
    "lone takes get a permit too many": (
        "rate exceeded",
        in_lua(lone_take_fits="if spent > ARGV[10] + 1 then break end"),
    ),
    "limiters in use are not pinned": (
        "rate exceeded",
        in_lua(limiter_pins="local pinned = false"),
    ),
    "permits come back late": (
        "needless refusal",
        in_lua(window_length="$ per = floor(field * 1.03),"),
    ),
    "a limiter's clock goes back": (
        "needless refusal",
        in_lua(limiter_clock="local now = max(server_now - origin, 0)"),
    ),
    "pauses are ignored": (
        "granted in a pause",
        in_lua(earliest_chance="$ at = window.name.now"),
    ),
    "pauses are halved": ("lost pause", pauses_are_halved),
    "late grants are not given back": ("wrong cost", late_grants_are_not_given_back),
    "resent batches act again": ("acted twice", in_lua(resent_batch="if false then")),
    "late batches act": ("acted twice", in_lua(late_batch="")),
    "late grants are used": ("grant used late", late_grants_are_used),
    "grants ahead are used at once": ("grant used early", grants_ahead_are_used_at_once),
    "new spenders go first": ("rate order", new_spenders_go_first),
    "places set nothing aside": ("overtaken", in_lua(set_aside="ahead.others = 0 $")),
    "refunds wake nobody": ("idle permits", in_lua(wake_sooner="")),
    "limiters outlast their use": (
        "leftover",
        in_lua(limiter_expiry="rounded = rounded + 8 * LATEST $"),
    ),
    "limiters stay pinned": (
        "leftover",
        in_lua(limiter_tidied="if in_use and not name.pinned and ARGV[1] == 'pin' then"),
    ),
}
