"""What a primary says of its replicas in `INFO`."""

import re
from typing import NamedTuple


class Replica(NamedTuple):
    """One that is online."""

    offset: int  # How much of the primary's stream it has acknowledged.
    lag: int  # Whole seconds since it last did. A healthy one does so every second.


class ReplicaReport(NamedTuple):
    """The result of one probe."""

    is_primary: bool
    offset: int  # The length of the primary's stream.
    online: dict[bytes, Replica]  # By address.
    listed: set[bytes]  # Those too, and any that are about to come online.
    attachments: int  # How often a replica has ever attached.


def read_report(info: bytes) -> ReplicaReport:
    online: dict[bytes, Replica] = {}
    listed: set[bytes] = set()
    for line in re.findall(rb"^slave\d+:(\S*)", info, re.MULTILINE):
        fields = dict(re.findall(rb"(\w+)=([^,]*)", line))
        address = b"%b:%b" % (fields.get(b"ip", b""), fields.get(b"port", b""))
        while address in listed:  # Replicas behind one gateway can share an address.
            address += b"+"
        listed.add(address)
        if fields.get(b"state") == b"online":
            online[address] = Replica(int(fields.get(b"offset", 0)), int(fields.get(b"lag", 0)))
    offset = re.search(rb"master_repl_offset:(\d+)", info)
    syncs = re.findall(rb"sync_(?:full|partial_ok):(\d+)", info)
    return ReplicaReport(
        is_primary=b"role:slave" not in info,
        offset=int(offset[1]) if offset else 0,
        online=online,
        listed=listed,
        attachments=sum(map(int, syncs)),
    )
