"""A semaphore whose every permit comes with an item: see `lua/native/pool.lua`."""

import itertools
from collections.abc import Iterable
from typing import Any

from redlock_py.api import arguments
from redlock_py.core.target import Options, Target
from redlock_py.info import Item
from redlock_py.stores.base import BEFORE_ITEM, PERMIT, Entry
from redlock_py.stores.native import codec
from redlock_py.stores.native.reports import item_of, item_word
from redlock_py.stores.native.store import VariantStore
from redlock_py.stores.results import AcquireResult
from redlock_py.stores.scripts import script

MOST_ITEMS = 1024


class PoolStore(VariantStore):
    """Only its own script gives out items, so a waiter takes no hold but through an offer."""

    ACQUIRE = script("native/pool")
    queues = True

    def pack_acquire(self, entry: Entry, waits: bool) -> bytes:
        heartbeat = self.heartbeat_of(entry) if waits else b""
        entry.seq += 1
        arguments = (*codec.acquire_arguments(entry, heartbeat, False), entry.details)
        return self.pack(self.ACQUIRE, (entry.key,), arguments)

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        if reply[0] == b"granted":
            entry.item, reply = item_of(reply[2].decode()), reply[:2]
        return super().read_acquire(entry, reply)


def pool(name: str, items: Iterable[Item], options: Options) -> Target:
    arguments.text(name)
    words = list(map(item_word, _checked(items)))
    return Target(name, PERMIT, options, PoolStore, 1, len(words), b" ".join(words), BEFORE_ITEM)


def _checked(items: object) -> Iterable[Item]:
    """1 and "1" are the same item, as `redlock run` and a program may share a pool."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"items must be a list of str or int, such as ['0', '1'], not {items!r}")
    by_text: dict[bytes, Item] = {}
    for item in itertools.islice(items, MOST_ITEMS + 1):
        if isinstance(item, bool) or not isinstance(item, str | int):
            raise TypeError(f"each of items must be a str or an int, not {item!r}")
        text = b"%d" % item if isinstance(item, int) else arguments.text(item, "each of items")
        if text in by_text:
            raise ValueError(f"items must all differ, but {item!r} repeats {by_text[text]!r}")
        by_text[text] = item
    if not 0 < len(by_text) <= MOST_ITEMS:
        raise ValueError(f"items must number 1 to {MOST_ITEMS:,}")
    return by_text.values()
