"""Looks at names, and forces them free. A name may have several keys: see `codec.SUFFIXES`."""

import fnmatch
from collections.abc import Sequence

from redlock_py.errors import LockError, UnexpectedReply
from redlock_py.info import Kind, LockInfo
from redlock_py.runtime import REQUEST_TIMEOUT, log
from redlock_py.stores.base import OWN_HASH
from redlock_py.stores.native import codec
from redlock_py.stores.native.reports import decode_inspection
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.scripts import script
from redlock_py.transport.faults import Deposed
from redlock_py.transport.policies import READ, SOLE_WRITE
from redlock_py.transport.request import Request, Script, pack

INSPECT = script("native/inspect")
INSPECT_LIMITER = script("limiter/inspect")
FORMAT_1 = [[b"format 1"]]  # Its reply for a limiter that is still laid out as a lock is.
FORCE = script("native/force")
INSPECTIONS_PER_TRIP = 200
SUMMARIES_PER_TRIP = 1000

listing_log = log.getChild("list")


def keys_of(store: NativeStore, name: str) -> list[bytes]:
    return [store.key(name.encode()) + suffix for suffix in codec.SUFFIXES]


def inspection(key: bytes, script: Script | None = None, *cursor: bytes) -> Request:
    script = script or (INSPECT_LIMITER if key.endswith(codec.RATE_KEY) else INSPECT)
    return Request(key, script.pack((key,), cursor), READ)


async def inspect(
    store: NativeStore, keys: Sequence[bytes], skip_damaged: bool = False
) -> list[LockInfo]:
    """Those of the keys that anyone holds or waits for."""
    await store.server.start()
    found = []
    for start in range(0, len(keys), INSPECTIONS_PER_TRIP):
        batch = keys[start : start + INSPECTIONS_PER_TRIP]
        replies = await store.server.call([inspection(key) for key in batch], REQUEST_TIMEOUT)
        for key, reply in zip(batch, replies, strict=True):
            name = codec.name_of(store.prefix, key) or ""
            try:
                if isinstance(reply, LockError):
                    raise reply
                script = None
                if reply == FORMAT_1:
                    script, reply = INSPECT, [[b"more", b"0"]]
                while reply and reply[-1][0] == b"more":
                    reply += await store.server.request(inspection(key, script, reply.pop()[1]))
                if info := decode_inspection(name, reply):
                    found.append(info)
            except UnexpectedReply as error:
                if not skip_damaged:
                    raise
                listing_log.warning("lock %r is left out: %s", name, error)
    return found


async def list_locks(store: NativeStore, pattern: str) -> list[LockInfo]:
    """What is in use under the names that match a shell-style pattern, sorted by name."""
    keys = await store.server.scan(codec.pattern(store.prefix))
    named = sorted((name, key) for key in keys if (name := codec.name_of(store.prefix, key)))
    matching = [key for name, key in named if fnmatch.fnmatchcase(name, pattern)]
    return await inspect(store, await _in_use(store, matching), skip_damaged=True)


async def _in_use(store: NativeStore, keys: Sequence[bytes]) -> list[bytes]:
    """Most keys are those of released names, which linger. They are not worth a script each."""
    in_use = []
    for start in range(0, len(keys), SUMMARIES_PER_TRIP):
        batch = keys[start : start + SUMMARIES_PER_TRIP]
        requests = [Request(key, pack(b"HMGET", key, b"state", b"queue")) for key in batch]
        replies = await store.server.call(requests, REQUEST_TIMEOUT)
        for key, reply in zip(batch, replies, strict=True):
            if isinstance(reply, LockError) or not codec.is_lingering(*reply):
                in_use.append(key)
    return in_use


async def force_release(store: NativeStore, name: str, kind: Kind | None) -> bool:
    """For any kind but the rate limiter, which has a format of its own."""
    await store.server.start()
    of_locks, *others = (key for key in keys_of(store, name) if not key.endswith(codec.RATE_KEY))
    if kind is None:
        keys = [of_locks, *await _in_use(store, others)]
    elif kind in OWN_HASH:
        keys = await _in_use(store, [of_locks + OWN_HASH[kind].suffix])
    else:
        keys = [of_locks for info in await inspect(store, [of_locks]) if info.kind == kind]
    ended = False
    for key in keys:
        try:
            ended |= await _force(store, key)
        except Deposed:  # It found nothing, or its effect is about to be thrown away.
            ended |= await _force(store, key)
    return ended


async def _force(store: NativeStore, key: bytes) -> bool:
    """A copy that arrives after this call has ended spares the holds that began since."""
    server, runtime = store.server, store.server.runtime
    began, failure = runtime.clock(), None
    try:
        seen = await store.inside(key)
        last_token, now = seen.last_token, seen.now
    except UnexpectedReply as error:  # If its key is damaged, the next script mends it.
        last_token, now, failure = 0, 0, error
    valid_for = min(3 * (runtime.clock() - began), 1.0) + 0.05  # To end whatever it finds.
    valid_until = runtime.clock() + valid_for
    ended, until, cursor = 0, now + valid_for * 1e6, b"0"
    try:
        while cursor:
            arguments = (b"%d" % last_token, b"%d" % until, *store.channels_of(key), cursor)
            # A second copy could not tell what the first had ended.
            request = Request(key, store.pack(FORCE, (key,), arguments), SOLE_WRITE)
            _, count, last_token, cursor = await server.request(request)
            ended, until = ended + count, 0  # Later scripts spare those who have entered since.
    except LockError:
        while (left := valid_until - runtime.clock()) > 0:
            await runtime.signal().wait(left)
        raise
    if failure is not None and not ended:
        raise failure
    return bool(ended)
