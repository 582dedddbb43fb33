"""What names cost the server after their release, until their keys expire."""

import time

from benchmarks.figures import Plan, Table
from benchmarks.meter import script_calls
from redlock_py import Client, LockError
from tests.support.servers import RedisServer

NAMES = 20_000
TIME_LIMIT = 30  # The first keys must not have expired by the end.
ROW = "Each taken once"
MEMORY, SCRIPTS = "server memory per name, bytes", "scripts that list() runs"


def released_names(server: RedisServer, plan: Plan) -> Table:
    taken = errors = 0
    with Client(server.url) as client:
        with client.lock("first"):  # The scripts and connections are not charged to the names.
            client.list()
        empty, deadline = _memory(server), time.monotonic() + TIME_LIMIT
        while taken + errors < NAMES and time.monotonic() < deadline:
            try:
                with client.lock(f"order:{taken + errors:06}", timeout=1):
                    pass
            except LockError:
                errors += 1
            else:
                taken += 1
        memory, before = _memory(server) - empty, script_calls(server)
        client.list()
        scripts = script_calls(server) - before
    row = {"names": taken, MEMORY: memory / max(taken, 1), SCRIPTS: scripts, "errors": errors}
    return {ROW: row}


def _memory(server: RedisServer) -> int:
    return server.redis.info("memory")["used_memory"]
