"""Reads the steps out of the arguments and the reply of `limiter/apply.lua`."""

import itertools
from typing import Any, NamedTuple

GRANTED, PLACED = 1, 2


class RatePart(NamedTuple):
    """What a step asked of one window, and was told. Times are in seconds."""

    name: str
    per: float
    limit: int
    amount: int  # Permits, or the microseconds of a pause.
    asleep: int  # For a take, what its client has set aside for its own waiters.
    keeps_place: bool
    delay: float
    stamp: tuple[int, int]  # By which a refund names its grant.

    @property
    def window(self):
        return self.name, self.per, self.limit


class RateStep(NamedTuple):
    """One step that a server has applied."""

    server: Any
    sender: Any  # The same `Sender` however often, and in whichever batch, the step is sent.
    first_name: str  # Whose key has the receipt.
    verb: str
    parts: list[RatePart]
    status: int
    wait: float
    ticket: int | None  # Its waiter's time of arrival on the server's clock, if it has a waiter.
    is_new: bool  # It comes after all who have places, even if the clock has stepped back.
    lead: float
    lasts: float

    @property
    def call(self):
        return self.sender.call

    @property
    def errand(self):
        return self.sender.errand


def applied_steps(server, names, arguments, text, senders):
    """`names` are those of the script's keys, and `senders` has one for each step."""
    words, numbers = iter(arguments[4:]), map(int, text.split())
    _, now = next(numbers), next(numbers)
    clocks = [(next(numbers), next(numbers)) for _ in names]
    for new_ticket, (sender, status) in enumerate(zip(senders, numbers, strict=False), now):
        verb, waiter, count = itertools.islice(words, 3)
        wait, parts = next(numbers), []
        for _ in range(int(count)):
            index, per, limit, amount, second, third = map(int, itertools.islice(words, 6))
            _, delay, (id, clock) = next(numbers), next(numbers), clocks[index - 1]
            stamp = (second, third) if verb == b"settle" else (id, clock + delay)
            asked = (names[index - 1], per / 1e6, limit, amount, second, third == 1)
            parts.append(RatePart(*asked, delay / 1e6, stamp))
        ticket, lead, lasts, is_new = None, 0, 0, True
        if waiter:
            ticket, lead, lasts = map(int, waiter.split()[1:4])
            is_new = not ticket
            ticket = ticket if 0 < ticket <= new_ticket else new_ticket
        told = (status, wait / 1e6, ticket, is_new, lead / 1e6, lasts / 1e6)
        yield RateStep(server, sender, names[0], verb.decode(), parts, *told)
