"""A semaphore whose every permit comes with an item: see `lua/native/pool.lua`."""

import hashlib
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
        arguments = (*codec.acquire_arguments(entry, heartbeat, False), *entry.details)
        return self.pack(self.ACQUIRE, (entry.key,), arguments)

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        if reply[0] == b"granted":
            entry.item, reply = item_of(reply[2].decode()), reply[:2]
        return super().read_acquire(entry, reply)


class Pool(Target):
    """Its `details` are the script's own arguments."""

    def competes_with(self, held: Entry) -> bool:
        return held.item is None or _digest(held.item) in self.details[0]


def pool(name: str, items: Iterable[Item], options: Options) -> Pool:
    arguments.text(name)
    checked = _checked(items)
    details = (b" ".join(checked), *map(item_word, checked.values()))
    return Pool(name, PERMIT, options, PoolStore, 1, len(checked), details, BEFORE_ITEM)


def _digest(item: Item) -> bytes:
    """What the server knows an item by, so that long ones cost it no time.

    1 and "1" are the same item, as `redlock run` and a program may share a pool.
    """
    text = b"%d" % item if isinstance(item, int) else arguments.text(item, "each of items")
    return hashlib.sha256(text).hexdigest()[:16].encode()


def _checked(items: object) -> dict[bytes, Item]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"items must be a list of str or int, such as ['0', '1'], not {items!r}")
    by_digest: dict[bytes, Item] = {}
    for item in itertools.islice(items, MOST_ITEMS + 1):
        if isinstance(item, bool) or not isinstance(item, str | int):
            raise TypeError(f"each of items must be a str or an int, not {item!r}")
        if (digest := _digest(item)) in by_digest:
            raise ValueError(f"items must all differ, but {item!r} repeats {by_digest[digest]!r}")
        by_digest[digest] = item
    if not 0 < len(by_digest) <= MOST_ITEMS:
        raise ValueError(f"items must number 1 to {MOST_ITEMS:,}")
    return by_digest
