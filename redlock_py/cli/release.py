"""`redlock release`: take a lock away from its holders."""

import argparse
from dataclasses import replace

from redlock_py import Client, LockError, LockInfo, Unavailable
from redlock_py.api import admin
from redlock_py.cli.ls import table_of
from redlock_py.cli.options import make_client, place_of
from redlock_py.cli.status import FAILED, OK, USAGE, Failure
from redlock_py.runtime.threads import drive


def main(options: argparse.Namespace) -> int:
    name, kind = options.name, options.kind
    if not options.force:
        raise Failure(f"lock {name!r} not released: its holder may still run; add --force", USAGE)
    with make_client(options) as client:
        found = _look(client, name)
        if not client.force_release(name, kind=kind):
            others = ", ".join(each.kind for each in found if each.kind != kind and kind)
            why = f"as {kind}, but is in use as {others}" if others else place_of(client, options)
            raise Failure(f"lock {name!r} is not held {why}", FAILED)
    ended = [replace(each, waiters=()) for each in found if kind in (None, each.kind)]
    print("\n".join([f"released {name!r}", *table_of(ended)]))
    return OK


def _look(client: Client, name: str) -> list[LockInfo]:
    try:
        return drive(admin.inspect_all(client._session(), name))
    except Unavailable:
        raise
    except LockError:  # A key is damaged, and the release mends it.
        return []
