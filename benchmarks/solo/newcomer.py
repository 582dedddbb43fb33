"""What a new process pays, such as a cron job or a worker that locks only now and then."""

import json
import os
import subprocess
import sys

from benchmarks.figures import Plan, Row, Table, medians
from tests.support.distance import Distance
from tests.support.servers import RedisServer

START, TIME, CPU = "import and first lock, ms", "each later lock, ms", "CPU for each, µs"
OURS, PEER = "redlock_py", "redis-py's Lock"
DISTANCE = 0.001

CLIENTS = {
    OURS: "import redlock_py; lock = redlock_py.Client(url).lock",
    PEER: "import redis; c = redis.Redis.from_url(url); lock = lambda x: c.lock(x, timeout=30)",
}
PROGRAM = """
import sys, time
url, began = sys.argv[1], time.perf_counter()
{client}
with lock("x"):
    pass
start, cpu, times = time.perf_counter() - began, time.process_time(), []
for _ in range(40):
    time.sleep(0.03)
    began = time.perf_counter()
    with lock("x"):
        pass
    times.append(time.perf_counter() - began)
print([start * 1e3, sum(times) / 40 * 1e3, (time.process_time() - cpu) / 40 * 1e6])
"""


def row(subject: str, replica: bool) -> str:
    return f"{subject}, with a replica" if replica else subject


def now_and_then(server: RedisServer, plan: Plan) -> Table:
    with Distance(server.port, DISTANCE) as link, RedisServer() as follower:
        table = _compare(link.url, plan, replica=False)
        follower.follow(server)
        return table | _compare(link.url, plan, replica=True)


def _compare(url: str, plan: Plan, replica: bool) -> Table:
    # The first round loads the scripts and compiles the modules, as an installation would have.
    _, *rounds = ({each: _run(each, url) for each in CLIENTS} for _ in range(plan.rounds + 2))
    return {row(each, replica): medians([one[each] for one in rounds]) for each in CLIENTS}


def _run(subject: str, url: str) -> Row:
    command = [sys.executable, "-c", PROGRAM.format(client=CLIENTS[subject]), url]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""})
    return dict(zip((START, TIME, CPU), json.loads(output), strict=True))
