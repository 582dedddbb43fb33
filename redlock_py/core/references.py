"""Finds the holds that nobody can release any more.

An `on_lost` callback often refers to its own `Hold` or handle. The library keeps the callback, so
a weak reference alone would show those as in use for ever.
"""

import builtins
import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, ModuleType

from redlock_py.core.state import Claim, Owner

OBJECTS_PER_SEARCH = 2000
OBJECTS_PER_CALLBACK = 50


class Opaque:
    """The search stops at one of these: it leads to much, but never to a `Hold` or a handle."""


_OPAQUE = (Opaque, Claim, Owner, type, ModuleType)


def abandoned(claims: Iterable[Claim], all_claims: Callable[[], Iterable[Claim]]) -> set[Claim]:
    """Those of `claims` whose owner has ended, and that only a callback could release.

    An object that the search does not reach counts as in use.
    """
    orphans = [claim for claim in claims if claim.lease.depth and claim.owner.ended]
    unused: set[int] = set()
    if any(map(_keepers, orphans)):
        # One object may have callbacks on several holds, which need not fall due together.
        callbacks = [
            each for c in all_claims() if c.callbacks and c.owner.ended for each in c.callbacks
        ]
        # Other threads move references meanwhile, so believe only what two searches both find.
        unused = _search(callbacks) & _search(callbacks)
    return {claim for claim in orphans if _keepers(claim) <= unused}


def _keepers(claim: Claim) -> set[int]:
    """The ids of the objects through which it can still be released."""
    hold = claim.hold and claim.hold()
    handles = claim.custodians if claim.owner.thread_alive else []
    return {id(each) for each in (hold, *handles) if each is not None}


def _search(callbacks: Sequence[object]) -> set[int]:
    """As the garbage collector does: an object with more references than we found has others."""
    roots = {id(each): each for each in callbacks}
    objects: list[object] = [*roots.values(), object()]
    edges = _explore(objects, OBJECTS_PER_SEARCH + OBJECTS_PER_CALLBACK * len(roots))
    inward = Counter(target for targets in edges.values() for target in targets)
    counts = list(map(sys.getrefcount, objects))
    ours = counts[len(roots)]  # What the blank object shows: the references of this search alone.
    used = [
        id(each)
        for each, count in zip(objects, counts, strict=True)
        if id(each) not in roots and count - ours != inward[id(each)]
    ]
    unused = set(map(id, objects))
    while used:
        if (key := used.pop()) in unused:
            unused.remove(key)
            used += edges.get(key, ())
    return unused


def _explore(objects: list[object], limit: int) -> dict[int, list[int]]:
    """Add what `objects` lead to, nearest first. Returns the ids that each one refers to."""
    edges: dict[int, list[int]] = {}
    seen = set(map(id, objects))
    for source in objects:
        referents = gc.get_referents(source)
        if len(objects) + len(referents) > limit:
            continue
        module = (source.__globals__, vars(builtins)) if type(source) is FunctionType else ()
        targets = edges[id(source)] = []
        for each in referents:
            if issubclass(type(each), _OPAQUE) or any(each is names for names in module):
                continue
            if gc.is_tracked(each):
                targets.append(id(each))
                if id(each) not in seen:
                    seen.add(id(each))
                    objects.append(each)
    return edges
