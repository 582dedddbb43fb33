"""What sets a deployment apart from a plain Redis, as far as the stores have to allow for it."""

from collections.abc import Callable

from redlock_py.errors import LockError, Outage, UnexpectedReply, UnsafeServer
from redlock_py.transport.connection import Connection
from redlock_py.transport.faults import CrossSlot, MissingScript
from redlock_py.transport.preflight import Requirements, ServerInfo, sharding_proxy
from redlock_py.transport.request import Script, pack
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
        requirements: Requirements,
        info: ServerInfo,
        timeout: float,
    ) -> set[Script]:
        """Find out what INFO hides. Returns which it lacked of the probe and the seal, if it has
        no `run_id`."""
        keys = [
            b"%b:{%b}:probe" % (requirements.prefix, tag) for tag in (b"a", b"b")
        ]  # In two slots.
        witnesses = () if info.run_id else (requirements.probe, requirements.seal)
        probes: dict[str | Script, bytes] = {each: each.pack(keys[:1], ()) for each in witnesses}
        (probes["load"],) = requirements.probe.loads
        probes["slots"] = requirements.probe.pack(keys, ())
        if not info.denied:
            probes["crdt"] = pack(b"INFO", b"crdt")
        if info.cluster and not self.one_slot:
            probes["map"] = pack(b"CLUSTER", b"SLOTS")
        if info.eviction != "noeviction":
            probes["persist"] = pack(b"PERSIST", keys[0])
        replies = await connection.exchange(b"".join(probes.values()), len(probes), timeout)
        found = dict(zip(probes, replies, strict=True))
        if isinstance(no_map := found.get("map"), UnsafeServer | UnexpectedReply):
            if "ACL" in str(no_map):
                raise no_map
            raise sharding_proxy(
                address, "Envoy", "claims to be a Cluster but has no CLUSTER SLOTS"
            )
        if isinstance(failure := found["load"], Outage):
            raise failure
        if isinstance(failure, LockError):
            data = pack(b"EVAL", requirements.probe.body, b"2", *keys)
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
            if info.evicts_expiring and not requirements.allow_eviction:
                raise UnsafeServer(
                    f"{address} may evict keys that have an expiry, and denies the command that "
                    "takes it off a held lock: add +persist to the ACL"
                )
            self.can_persist = False
        return {each for each in witnesses if isinstance(found[each], MissingScript)}
