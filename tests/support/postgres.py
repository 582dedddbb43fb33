"""A real PostgreSQL that listens only on a socket in its own folder."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support import eventually


def _find_programs():
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


PROGRAMS = _find_programs()


@contextlib.contextmanager
def postgres():
    """Yields an autocommit connection, as `postgres`. Its `info.host` is the socket's folder."""
    with tempfile.TemporaryDirectory(prefix="redlock-") as folder:
        how = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["-Ddata", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "--no-sync"]
        subprocess.run([PROGRAMS / "initdb", *options], check=True, **how)
        command = [PROGRAMS / "postgres", "-D", "data", "-h", "", "-k", folder, "-p", "5432", "-F"]
        with subprocess.Popen(command, **how) as server:

            def connect():
                assert server.poll() is None, "PostgreSQL ended: see its stderr"
                with contextlib.suppress(psycopg.OperationalError):
                    return psycopg.connect(host=folder, port=5432, user="postgres", autocommit=True)

            try:
                with eventually(connect, 60) as connection:
                    yield connection
            finally:
                server.send_signal(signal.SIGINT)  # Does not wait for clients to leave.
