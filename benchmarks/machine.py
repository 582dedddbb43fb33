"""The hardware and versions that results were measured on."""

import contextlib
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

from tests.support import redisson
from tests.support.servers import RedisServer

PACKAGES = ("redlock-toolkit", "redis", "hiredis", "python-redis-lock", "pottery", "portalocker")
PACKAGES += ("limits", "pyrate-limiter", "throttled-py")


def describe(server: RedisServer, with_java: bool) -> dict[str, Any]:
    versions = {"Redis": ".".join(map(str, server.version)), "Python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions["redis-py" if package == "redis" else package] = metadata.version(package)
    if with_java:
        versions["Java"] = subprocess.check_output(["java", "--version"], text=True).split()[1]
        versions["Redisson"] = re.findall(r"redisson-([\d.]+)\.jar", redisson.classpath())[0]
    system = f"{platform.system()} {platform.machine()}"
    return {"cpu": _cpu(), "cores": os.cpu_count(), "system": system, "versions": versions}


def _cpu() -> str:
    with contextlib.suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or "unknown CPU"
