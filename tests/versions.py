"""Runs the library's tests on other versions. Needs micromamba, which gets them from conda-forge.

Each row changes several things at once, so that every version is covered in a few runs. The tests
themselves cover users' clients on RESP2 and RESP3.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".venv/versions"
ROWS = [
    ("python=3.11", "redis==5.0.8", "redis-server=6.2.5"),
    ("python=3.12", "redis==5.* hiredis", "valkey-server"),
    ("python=3.13", "redis==6.*", "redis-server=8.8.0"),
    ("python=3.11", "redis==6.* hiredis", "redis-server=7.2"),
    ("python=3.12", "redis==7.*", "valkey-server"),
    ("python=3.13", "redis==7.* hiredis", "redis-server=6.2.5"),
    ("python-freethreading=3.14", "redis==8.*", "redis-server=7.2"),
    ("python=3.14", "redis==8.* hiredis", "redis-server=8.8.0"),
]
TOOLS = "fakeredis[lua] gevent hypothesis opentelemetry-distro pytest pytest-timeout pytest-xdist"
# These need the hosts, a browser or Java, or take minutes.
LEFT_OUT = ["tests/examples", "tests/stores/test_redisson.py", "tests/simulation", "tests/torture"]


def conda(package):
    prefix = HOME / package.replace("=", "-")
    if not prefix.exists():
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", prefix, package]
        subprocess.run(create, check=True)
    return prefix / "bin"


def passes(number):
    python, packages, server = ROWS[number]
    environment = HOME / f"row-{number}"
    subprocess.run([conda(python) / "python", "-m", "venv", environment], check=True)
    install = ["install", "-q", "--disable-pip-version-check", "-e", ROOT]
    subprocess.run([environment / "bin/pip", *install, *f"{packages} {TOOLS}".split()], check=True)
    ignored = [f"--ignore={path}" for path in LEFT_OUT]
    options = ["--all", "-q", "-n4", "--dist=loadgroup", "--tb=short"]
    command = [environment / "bin/pytest", *options, *ignored]
    variables = {**os.environ, "REDIS_SERVER": str(conda(server) / server.split("=")[0])}
    if "freethreading" in python:
        variables["PYTHON_GIL"] = "0"  # Or importing fakeredis's Lua would switch the GIL back on.
    return subprocess.run(command, cwd=ROOT, env=variables).returncode == 0


if __name__ == "__main__":
    results = {row: passes(row) for row in map(int, sys.argv[1:] or range(len(ROWS)))}
    for row, passed in results.items():
        print(row, *ROWS[row], "passed" if passed else "FAILED", sep=" | ")
    sys.exit(not all(results.values()))
