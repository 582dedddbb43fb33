"""What a caller can ask of rate limiters, as `lua/limiter/apply.lua` reads it, and the results."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Verb = Literal[b"take", b"look", b"settle", b"pause", b"clear"]


class Window(NamedTuple):
    """One `per` of one name."""

    key: bytes
    per: int  # In microseconds.


class Part(NamedTuple):
    """What a step does in one window. Its verb says what the `numbers` are."""

    window: Window
    limit: int
    numbers: tuple[int, int, int]


class Waiter(NamedTuple):
    """A caller that keeps a place if it is refused. Durations are in seconds."""

    id: bytes
    ticket: int  # When it first asked, on the server's clock, or 0 until a reply has shown that.
    lead: float  # It takes a grant for so far ahead, and sleeps until then.
    lasts: float  # For how long its place is kept.
    who: bytes

    def encode(self) -> bytes:
        micros = (self.lead * 1e6, self.lasts * 1e6)
        return b"%b %d %d %d %b" % (self.id, self.ticket, *micros, self.who.replace(b"\n", b" "))


class Step(NamedTuple):
    """One thing to do, at one instant in all its windows."""

    verb: Verb
    parts: Sequence[Part]
    waiter: Waiter | None = None


class Found(NamedTuple):
    """What a step found in one window."""

    remaining: int
    delay: float  # How far ahead its chance lies, or if it was granted, the time it counts from.
    stamp: tuple[int, int]  # The name's id and that time, by which a refund finds the grant.


class Result(NamedTuple):
    """What became of a step."""

    granted: bool
    placed: bool  # Its waiter has a place.
    wait: float  # The longest of the delays.
    found: Sequence[Found]  # For each part.
    ticket: int  # What its waiter was given, if it had none.
    sent_at: float  # On our clock, so the script ran no sooner.


def encode(steps: Sequence[Step]) -> tuple[list[bytes], list[bytes]]:
    """The script's keys, and the arguments for these steps."""
    indexes: dict[bytes, int] = {}
    words: list[bytes] = []
    for verb, parts, waiter in steps:
        words += (verb, waiter.encode() if waiter else b"", b"%d" % len(parts))
        for (key, per), limit, numbers in parts:
            index = indexes.setdefault(key, len(indexes) + 1)
            words += (b"%d %d %d %d %d %d" % (index, per, limit, *numbers)).split()
    return list(indexes), words


def decode(
    steps: Sequence[Step], keys: Sequence[bytes], text: bytes, sent_at: float
) -> list[Result]:
    """The results of as many steps as the script had time for."""
    numbers = map(int, text.split())
    _, server_time = next(numbers), next(numbers)
    clocks = {key: (next(numbers), next(numbers)) for key in keys}
    results = []
    for ticket, (step, status) in enumerate(zip(steps, numbers, strict=False), server_time):
        wait, found = next(numbers), []
        for part in step.parts:
            remaining, delay, (name_id, now) = next(numbers), next(numbers), clocks[part.window.key]
            found.append(Found(remaining, delay / 1e6, (name_id, now + delay)))
        results.append(Result(status == 1, status == 2, wait / 1e6, found, ticket, sent_at))
    return results
