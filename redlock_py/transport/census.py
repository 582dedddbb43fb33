"""What a primary says of its replicas in `INFO`."""

from __future__ import annotations

import re
from typing import NamedTuple


class Replica(NamedTuple):
    offset: int  # How much of the primary's stream it has acknowledged.
    lag: int  # Whole seconds since it last did. A healthy one does so every second.


class Census(NamedTuple):
    is_primary: bool
    offset: int  # The length of the primary's stream.
    online: dict[bytes, Replica]  # By address.
    syncing: bool  # Whether another is about to come online.
    attachments: int | None  # How often a replica has ever attached. Only a full INFO tells.


def read_census(info: bytes) -> Census:
    online: dict[bytes, Replica] = {}
    listed = re.findall(rb"^slave\d+:(\S*)", info, re.MULTILINE)
    for line in listed:
        fields = dict(re.findall(rb"(\w+)=([^,]*)", line))
        if fields.get(b"state") == b"online":
            address = b"%b:%b" % (fields.get(b"ip", b""), fields.get(b"port", b""))
            while address in online:  # Replicas behind one gateway can share an address.
                address += b"+"
            online[address] = Replica(int(fields.get(b"offset", 0)), int(fields.get(b"lag", 0)))
    offset = re.search(rb"master_repl_offset:(\d+)", info)
    syncs = re.findall(rb"sync_(?:full|partial_ok):(\d+)", info)
    return Census(
        is_primary=b"role:slave" not in info,
        offset=int(offset[1]) if offset else 0,
        online=online,
        syncing=len(listed) > len(online),
        attachments=sum(map(int, syncs)) if syncs else None,
    )
