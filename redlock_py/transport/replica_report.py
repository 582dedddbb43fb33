"""What a primary says of its replicas in `INFO`."""

import re
from typing import NamedTuple

ONLINE = (b"online", b"stable_sync")  # The second is Dragonfly's word.


class Replica(NamedTuple):
    """One that is online."""

    offset: int = 0  # How much of the primary's stream it has acknowledged. 0 proves nothing.
    lag: int = 0  # Whole seconds since it last did. A healthy one does so every second.


class ReplicaReport(NamedTuple):
    """The result of one probe."""

    is_primary: bool
    offset: int  # The length of the primary's stream, or 0 if that is not shown.
    online: dict[bytes, Replica]  # By address.
    listed: set[bytes]  # Those too, and any that are about to come online, but no backup.
    attachments: int | None  # How often a replica or a backup has attached. `None` if unknown.


def _number(pattern: bytes, info: bytes) -> int:
    return sum(map(int, re.findall(pattern, info)))


def read_report(info: bytes) -> ReplicaReport:
    online: dict[bytes, Replica] = {}
    listed: set[bytes] = set()
    has_offsets = b"master_repl_offset:" in info
    lines = re.findall(rb"^slave\d+:(\S*)", info, re.MULTILINE)
    if not has_offsets:  # Dragonfly may only count its replicas.
        lines += [b"state=online"] * (_number(rb"connected_slaves:(\d+)", info) - len(lines))
    for line in lines:
        fields = dict(re.findall(rb"([\w-]+)=([^,]*)", line))
        address = b"%b:%b" % (fields.get(b"ip", b""), fields.get(b"port", b""))
        while address in listed or address in online:  # Those behind one gateway can share one.
            address += b"+"
        is_backup = fields.get(b"port") == b"0" or fields.get(b"type") == b"rdb-channel"
        if not (is_backup and has_offsets):
            listed.add(address)
        if fields.get(b"state") in ONLINE:
            # Where there are no offsets, the lag is made up, or is not in seconds.
            shown = (int(fields.get(each, 0)) for each in (b"offset", b"lag") if has_offsets)
            online[address] = Replica(*shown)
    return ReplicaReport(
        is_primary=not re.search(rb"role:(slave|replica)", info),
        offset=_number(rb"master_repl_offset:(\d+)", info),
        online=online,
        listed=listed,
        attachments=_attachments(info, len(listed)),
    )


def _attachments(info: bytes, listed: int) -> int | None:
    count = _number(rb"sync_(?:full|partial_ok):(\d+)", info)
    # Only a replica makes a server that was never promoted keep a backlog.
    had_one = b"repl_backlog_active:1" in info and b"second_repl_offset:-1" in info
    too_low = count < max(listed, had_one)  # As after CONFIG RESETSTAT.
    not_shown = b"master_replid:" in info and b"sync_full:" not in info
    return None if too_low or not_shown else count


def count_backups(commandstats: bytes) -> int:
    """How many attachments were by SYNC, as `redis-cli --rdb` and Valkey's second channel are.

    Replicas use PSYNC. Redis 6.0 does not say how many calls failed, so there none is counted.
    """
    calls = re.search(rb"cmdstat_sync:calls=(\d+),\S*failed_calls=(\d+)", commandstats)
    return int(calls[1]) - int(calls[2]) if calls else 0
