"""Deliberately broken locks, and the violation that the checker must report for each."""

from redlock_py.core.lease import Lease
from redlock_py.protocols import scripts

# Each is (violation, text in the Lua, its replacement), or has no text and breaks the client.
MUTANTS = {
    "writers ignore readers": (
        "exclusion",
        "return occupancy() == 0\n",
        "return state.writers == 0\n",
    ),
    "one permit too many": ("permit count", "<= claim.limit", "<= claim.limit + 1"),
    "tokens wrap around": ("token order", "return claim.token", "return claim.token % 100000 + 1"),
    "newcomers go first": (
        "fair order",
        "  claim.status, claim.ends, claim.before =",
        "  left, right = NOBODY, queue.head\n  claim.status, claim.ends, claim.before =",
    ),
    "keys never expire": ("leftover", "call('PEXPIRE',", "select('#',"),
    "permits are never given": ("progress", "<= claim.limit", "< 0"),
    "leases never run out": ("exclusion", None, None),
}


def apply(name):
    _, text, replacement = MUTANTS[name]
    if text is None:
        Lease.lost = False
        return
    assert any(text in script.source for script in scripts.ALL), f"{name} changes nothing"
    for script in scripts.ALL:
        script.__init__(script.source.replace(text, replacement))
