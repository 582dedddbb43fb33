"""`redlock release`: take a lock away from its holders."""

import argparse

from redlock_py.cli.options import make_client
from redlock_py.cli.status import FAILED, OK, USAGE, Failure


def main(options: argparse.Namespace) -> int:
    name = options.name
    if not options.force:
        raise Failure(f"lock {name!r} not released: its holder may still run; add --force", USAGE)
    with make_client(options) as client:
        if not client.force_release(name):
            raise Failure(f"lock {name!r} is not held", FAILED)
    print(f"released {name!r}")
    return OK
