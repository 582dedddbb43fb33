"""Builds the Java programs in tests/java, and drives real Redisson through one of them."""

import fcntl
import hashlib
import os
import select
import shutil
import subprocess
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1] / "java"
TARGET = PROJECT / "target"
INSTALLED = all(map(shutil.which, ["java", "javac", "mvn"]))
HOW_TO_INSTALL = (
    "no JDK 17+ or Maven: apt install default-jdk-headless maven, or brew install maven"
)
PATIENCE = 60


def _run(*command):
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout}{done.stderr}"


def _digest(*paths):
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def _libraries():
    listing = TARGET / f"classpath-{_digest(PROJECT / 'pom.xml')}"
    if not listing.exists() or not all(map(os.path.exists, listing.read_text().split(os.pathsep))):
        _run("mvn", "-B", "-q", "dependency:build-classpath", f"-Dmdep.outputFile={listing}")
    return listing.read_text()


def classpath():
    """Build whatever is out of date. Of several processes that call it at once, one builds."""
    TARGET.mkdir(exist_ok=True)
    with open(TARGET / "build.lock", "w") as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        libraries, sources = _libraries(), sorted(PROJECT.glob("src/main/java/*.java"))
        classes = TARGET / f"classes-{_digest(PROJECT / 'pom.xml', *sources)}"
        if not classes.exists():
            unfinished = tempfile.mkdtemp(dir=TARGET)  # An interrupted build must not look done.
            _run("javac", "-proc:none", "-cp", libraries, "-d", unfinished, *sources)
            os.rename(unfinished, classes)
    return os.pathsep.join([str(classes), libraries])


def java_command(program, *arguments, flags=()):
    # The JVM's own warnings go to stdout unless told otherwise, where they would pass for replies.
    quiet = ["-Xlog:disable", "-Xlog:all=warning:stderr", "-Dslf4j.internal.verbosity=ERROR"]
    return ["java", *quiet, *flags, "-cp", classpath(), program, *map(str, arguments)]


class JavaPeer:
    """One Redisson owner in a JVM of its own. Peer.java has the verbs. `ttl` is its lease."""

    def __init__(self, url, ttl=30, cluster=False):
        arguments = (url, "cluster" if cluster else "single", round(ttl * 1000))
        quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        command = java_command("Peer", *arguments, flags=quick_start)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)

    def tell(self, *words):
        self.process.stdin.write("\t".join(map(str, words)).encode() + b"\n")

    def answers_within(self, seconds):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def hear(self):
        assert self.answers_within(PATIENCE), f"Java said nothing for {PATIENCE} s"
        line = self.process.stdout.readline()
        assert line, "Java ended: see its stderr"
        return line.decode().strip()

    def ask(self, *words):
        self.tell(*words)
        return self.hear()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            assert self.hear() == "ready"
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        with self.process:
            self.kill()
