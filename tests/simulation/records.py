"""Reads claims out of a server's data, as docs/format.md describes them."""

import functools
from typing import NamedTuple

from tests.checks import Need
from tests.simulation.calls import FOREIGN, RATES, key_for

HOLDER, OFFER, WAITER = "h", "o", "w"
LATCH_RECORD = b"latch:0"  # Written as a hold is, but no claim's.
_MODES = {"r": "read", "s": "permit"}


class Record(NamedTuple):
    """A hold, an offer or a place in the queue. Times are microseconds on the server's clock."""

    status: str
    ends: int
    seq: int = 0
    number: int = 0  # A hold's token, or else the ticket.
    kind: str = "l"
    need: Need = Need()
    provisional: bool = False  # A hold that its client has yet to take up.
    item: str = ""  # Of a pool.


@functools.lru_cache(256)
def decode(text):
    """`None` for a field that is absent, or is not a claim's."""
    if text is None or text[:2] not in (b"h ", b"o ", b"w "):
        return None
    status, ends, seq, number, _, depth, kind, permits, limit, rest = text.decode().split(" ", 9)
    need = Need(_MODES.get(kind, "exclusive"), int(permits), int(limit))
    provisional, item = status == HOLDER and depth == "0", rest.partition("\0")[0].split("\t")[2:]
    return Record(status, int(ends), int(seq), int(number), kind, need, provisional, *item)


def in_value(name, value, expiry):
    """The records in a key's value, by id."""
    if value is None or name in RATES:
        return {}
    if name in FOREIGN:
        ends = 2**63 if expiry is None else (expiry + 1) * 1000
        return dict.fromkeys([value] if name == "simple" else value, Record(HOLDER, ends))
    return {id: decode(text) for id, text in value.items() if text[0] in b"how" and is_claim(id)}


def is_claim(field):
    return b":" in field and field != LATCH_RECORD


def on_server(server, name):
    """The waiters, and the holds and offers that have not run out."""
    now, found = server.micros(), in_value(name, *server.entry(key_for(name)))
    return {id: each for id, each in found.items() if each.status == WAITER or each.ends > now}


def one(server, name, id):
    """The same for one claim, or `None`."""
    if name in FOREIGN:
        return on_server(server, name).get(id)
    record = decode((server.entry(key_for(name))[0] or {}).get(id))
    return record if record and (record.status == WAITER or record.ends > server.micros()) else None


def holders(server, name):
    return {id: each for id, each in on_server(server, name).items() if each.status == HOLDER}


def holds(server, part):
    record = one(server, part.name, part.id)
    return record is not None and record.status == HOLDER
