"""Tells which objects are alive only because of some callbacks.

An `on_lost` callback often refers to its own `Hold` or handle. The library keeps the callback, so
a weak reference alone would show those as in use for ever.
"""

from __future__ import annotations

import builtins
import gc
import sys
from collections import Counter
from collections.abc import Sequence
from types import FunctionType, ModuleType

OBJECTS_PER_SEARCH = 2000
OBJECTS_PER_CALLBACK = 50


def kept_only_by(callbacks: Sequence[object], opaque: tuple[type, ...]) -> set[int]:
    """The ids of objects that nothing else leads to. `opaque` types are not looked into.

    An object that the search does not reach counts as in use.
    """
    # Other threads move references meanwhile, so believe only what two searches both find.
    found = _search(callbacks, (*opaque, type, ModuleType))
    return found and found & _search(callbacks, (*opaque, type, ModuleType))


def _search(callbacks: Sequence[object], opaque: tuple[type, ...]) -> set[int]:
    """As the garbage collector does: an object with more references than we found has others."""
    roots = {id(each): each for each in callbacks}
    objects: list[object] = [*roots.values(), object()]
    edges = _explore(objects, opaque, OBJECTS_PER_SEARCH + OBJECTS_PER_CALLBACK * len(roots))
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


def _explore(objects: list[object], opaque: tuple[type, ...], limit: int) -> dict[int, list[int]]:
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
            if issubclass(type(each), opaque) or any(each is names for names in module):
                continue
            if gc.is_tracked(each):
                targets.append(id(each))
                if id(each) not in seen:
                    seen.add(id(each))
                    objects.append(each)
    return edges
