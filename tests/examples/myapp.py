"""The user's own code, as the recipes import it. A test sees each call begin, and says how it ends.

It runs in the recipes' processes, which find the test's server in `MYAPP_URL`.
"""

import os

import redis


def work(*_):
    with redis.from_url(os.environ["MYAPP_URL"], socket_timeout=None) as db:
        db.rpush("calls", os.getpid())
        _, outcome = db.blpop(f"outcome:{os.getpid()}")
    if outcome == b"fail":
        raise RuntimeError("the work failed")
    return outcome


write_report = send_batch = build_export = load_prices = work
