"""A real server whose clock a test can set back or forward. It needs Linux and gcc."""

import os
import subprocess
from unittest import mock

from tests.support.servers import RedisServer

# Redis reads the time of day with this one call. The offset is in a file, so that it can change.
SOURCE = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

int gettimeofday(struct timeval *now, void *zone) {
  char seconds[24] = "";
  int file = open(getenv("CLOCK_OFFSET"), O_RDONLY);
  if (file >= 0 && read(file, seconds, sizeof seconds - 1) < 0) abort();
  if (file >= 0) close(file);
  syscall(SYS_gettimeofday, now, zone);
  now->tv_sec += atol(seconds);
  return 0;
}
"""


class SettableServer(RedisServer):
    def __init__(self, folder):
        library, self._offset = folder / "clock.so", folder / "offset"
        command = ["gcc", "-shared", "-fPIC", "-x", "c", "-o", library, "-"]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        self._environment = {"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(self._offset)}
        super().__init__()

    def start(self):
        with mock.patch.dict(os.environ, self._environment):
            super().start()

    def set_clock(self, seconds):
        """So many seconds off the true time."""
        (new := self._offset.with_suffix(".new")).write_text(str(seconds))
        new.replace(self._offset)
