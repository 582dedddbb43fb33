"""What sets a deployment apart from a plain Redis, as far as the stores have to allow for it."""

from collections.abc import Callable
from typing import Any

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.transport.connection import Connection
from redlock_py.transport.faults import CrossSlot
from redlock_py.transport.preflight import Policy, ServerInfo
from redlock_py.transport.request import pack
from redlock_py.transport.settings import Address


class Traits:
    """Shared by all nodes, as a request is packed before it is known which will get it."""

    one_slot = False  # A script's keys must share a hash slot: on Cluster, or behind a proxy.
    pins = False  # Keys that are in use must have no expiry, or they could be evicted.
    evicts_expiring = False  # A key with an expiry can be evicted.
    evicts_pinned = False  # So can the key of a native lock that is in use.
    loads_scripts = True  # It has SCRIPT LOAD.
    can_persist = True
    _known = False
    on_new_policy: Callable[[], None] | None = None

    def note_eviction(self, info: ServerInfo) -> bool:
        """Says whether keys have to be pinned from now on, while earlier servers had no need."""
        unpinned_before, self._known = self._known and not self.pins, True
        self.pins = self.can_persist and (self.pins or info.eviction != "noeviction")
        self.evicts_expiring |= info.evicts_expiring
        self.evicts_pinned |= info.evicts_any or (info.evicts_expiring and not self.pins)
        return self.pins and unpinned_before

    async def probe(
        self,
        connection: Connection,
        address: Address,
        policy: Policy,
        info: ServerInfo,
        timeout: float,
    ) -> None:
        """Register the scripts at a server that is new to us, and find out what INFO hides."""
        keys = [b"%b:{%b}:probe" % (policy.prefix, tag) for tag in (b"a", b"b")]  # In two slots.
        probes = {"load": b"".join(script.load for script in policy.scripts)}
        probes["slots"] = pack(b"EVALSHA", policy.probe.sha, b"2", *keys)
        if info.run_id:  # Else INFO is denied.
            probes["crdt"] = pack(b"INFO", b"crdt")
        if info.eviction != "noeviction":
            probes["persist"] = pack(b"PERSIST", keys[0])
        loads = len(policy.scripts)
        data, count = b"".join(probes.values()), loads + len(probes) - 1
        replies = await connection.exchange(data, count, timeout)
        found: dict[str, Any] = dict(zip(probes, replies[loads - 1 :], strict=True))
        for reply in replies[:loads]:
            if isinstance(reply, Outage):
                raise reply
        if failure := next((each for each in replies[:loads] if isinstance(each, LockError)), None):
            data = pack(b"EVAL", policy.probe.body, b"2", *keys)
            (found["slots"],) = await connection.exchange(data, 1, timeout)
            if isinstance(found["slots"], UnsafeServer) and " key" not in str(found["slots"]):
                raise failure
            self.loads_scripts = False

        if isinstance(found.get("crdt"), bytes) and b"crdt_" in found["crdt"]:
            raise UnsafeServer(
                f"{address} is an Active-Active database, in which each region would grant the "
                "same lock: use a database of one region"
            )
        if info.cluster or isinstance(found["slots"], CrossSlot):
            self.one_slot = True
        elif isinstance(found["slots"], Outage):
            raise found["slots"]
        if isinstance(denial := found.get("persist"), UnsafeServer) and " key" not in str(denial):
            if info.evicts_expiring and not policy.allow_eviction:
                raise UnsafeServer(
                    f"{address} may evict keys that have an expiry, and denies the command that "
                    "takes it off a held lock: add +persist to the ACL"
                )
            self.can_persist = False
