"""The command line, and the client that it asks for."""

import argparse
import math
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any, NoReturn, cast, get_args

from redlock_py import Client, __version__
from redlock_py.api import embedded
from redlock_py.cli.durations import seconds
from redlock_py.cli.status import USAGE, Failure
from redlock_py.info import Kind
from redlock_py.stores.primary import PrimaryStore

_QUOTED = r""":? ('(\\.|[^'\\])*'|"(\\.|[^"\\])*")"""
CONTACT_TIME = 5.0  # How long a command that waits for no lock rides out a silent server.


class Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        # argparse quotes the word that it rejects, which may be a misplaced URL or password.
        message = re.sub(_QUOTED, "", message, count=1)
        raise Failure(f"{message}; see '{self.prog} --help'", USAGE)


def parse(words: Sequence[str]) -> argparse.Namespace:
    server = _server_options()
    parser = _parser(server)
    cut = words.index("--") if "--" in words else len(words)
    # Cut here, as argparse would also drop a `--` that belongs to the command.
    running = server.parse_known_args(words[:cut])[1][:1] == ["run"]
    defaults = argparse.Namespace(url=None, prefix="redlock", replicas=None, allow_eviction=False)
    options, extra = parser.parse_known_args(words[:cut] if running else words, defaults)
    options.command = words[cut + 1 :]
    if extra and (unknown := re.match(r"--[a-z-]+(?==|$)|-[a-zA-Z]", extra[0])):
        parser.error(f"unknown option {unknown[0]}")
    if running and (extra or not options.command):
        parser.error("run takes a name, then --, then the command: redlock run NAME -- COMMAND")
    if extra:
        parser.error(f"too many arguments for {options.action}")
    if running and options.once_within is None and options.retry_failed:
        parser.error("--retry-failed needs --once-within")
    if running and not options.max_hold > 0:
        parser.error("--max-hold must be more than 0 seconds")
    return options


def client_keywords(options: argparse.Namespace) -> dict[str, Any]:
    return {key: getattr(options, key) for key in ("prefix", "replicas", "allow_eviction")}


def as_flags(message: str, name: str | None = None) -> str:
    """The library's advice names keywords and calls, and the user of the command has options."""
    release = f"`redlock release {shlex.quote(name or 'NAME')} --force`"
    message = message.replace("call force_release() for this name", f"use {release}")
    message = message.replace("force_release() clears", f"{release} clears")
    message = re.sub(r"^once\((.*)\) is skipped", r"\1 is skipped", message)
    message = re.sub(r"^wait (must .*) math\.inf", r"--timeout \1 inf", message)
    message = message.replace("allow_eviction=True", "--allow-eviction")
    message = re.sub("^(each of )?items must", r"\1--pool's items must", message)
    message = re.sub("^within must", "--once-within must", message)
    return re.sub(r"replicas=(\d*)", lambda found: f"--replicas {found[1] or 'N'}", message)


def make_client(options: argparse.Namespace, ttl: float = CONTACT_TIME) -> Client:
    # An empty --url is usually an unset shell variable, and must not select another server.
    url = os.environ.get("REDLOCK_URL") if options.url is None else options.url
    if not url:
        raise Failure("no server: pass --url redis://HOST:PORT, or set REDLOCK_URL", USAGE)
    if embedded.is_url(url):
        raise Failure("an embedded server is private to one process: pass a redis:// URL", USAGE)
    return Client(url, ttl=ttl, **client_keywords(options))


def place_of(client: Client, options: argparse.Namespace) -> str:
    """Where it looks for locks, for when it finds none. It shows no credentials."""
    settings = cast(PrimaryStore, client._session().store).server.settings
    server = f"Sentinel service {settings.service!r}" if settings.sentinels else settings.address
    database = settings.address.options.get("db") or 0
    return f"at {server}, database {database}, under the prefix {options.prefix!r}"


def _server_options() -> Parser:
    # With defaults of its own, a subcommand would overwrite what was given before it.
    parser = Parser(prog="redlock", add_help=False, argument_default=argparse.SUPPRESS)
    add = parser.add_argument_group("server").add_argument
    add("--url", help="such as redis://localhost:6379/0 (default: $REDLOCK_URL, except for demo)")
    add("--prefix", help="what the keys of locks start with (default: redlock)")
    add("--replicas", type=int, metavar="N", help="how many replicas must confirm a grant")
    add("--allow-eviction", action="store_true", help="accept a server that may evict held locks")
    return parser


def _parser(server: Parser) -> Parser:
    parser = Parser(prog="redlock", description="Distributed locks on Redis.", parents=[server])
    parser.add_argument("--version", action="version", version=f"redlock {__version__}")
    actions = parser.add_subparsers(dest="action", metavar="SUBCOMMAND", required=True)

    def action(name: str, summary: str, usage: str | None = None) -> Parser:
        return actions.add_parser(
            name, help=summary, description=summary, usage=usage, parents=[server]
        )

    run = action("run", "run a command under a lock", "%(prog)s NAME [options] -- COMMAND [ARG...]")
    run.add_argument("name", metavar="NAME", help="the lock")
    wait = run.add_mutually_exclusive_group()
    wait.add_argument(
        *("-w", "--timeout", "--wait"),
        type=seconds,
        metavar="TIME",
        help="how long to wait, such as 30, 5s or 10m (default: no end; --once-within skips)",
    )
    wait.add_argument(
        *("-n", "--nonblock"),
        dest="timeout",
        action="store_const",
        const=0.0,
        help="try once, as --timeout 0 does",
    )
    run.add_argument(
        "--ttl",
        type=seconds,
        default=30.0,
        metavar="TIME",
        help="how long the lock outlives a holder that has gone silent (default: 30s)",
    )
    run.add_argument(
        "--max-hold",
        type=seconds,
        default=math.inf,
        metavar="TIME",
        help="end the command, with status 79, once it has run for so long (default: no limit)",
    )
    mode = run.add_mutually_exclusive_group()
    mode.add_argument("--shared", action="store_true", help="run beside other --shared commands")
    mode.add_argument("--limit", type=int, metavar="N", help="let up to N commands run at once")
    mode.add_argument(
        "--pool",
        type=lambda text: [item.strip() for item in text.split(",")],
        metavar="ITEM,...",
        help="give each command another of these, in $REDLOCK_ITEM",
    )
    mode.add_argument(
        "--once-within",
        type=seconds,
        metavar="TIME",
        help="skip, with status 0, if it is running or began this recently on any host",
    )
    run.add_argument(
        "--retry-failed", action="store_true", help="with --once-within: a failure is not a run"
    )

    ls = action("ls", "show holders, waiters and deadlocks")
    ls.add_argument("pattern", nargs="?", default="*", metavar="PATTERN", help="such as 'stock:*'")
    ls.add_argument("--json", action="store_true", help="print one line of JSON")
    ls.add_argument("--watch", action="store_true", help="print again every second")

    release = action("release", "take a lock away from its holders")
    release.add_argument("name", metavar="NAME", help="the lock")
    release.add_argument("--force", action="store_true", help="required: holders may still run")
    release.add_argument(
        "--kind",
        choices=get_args(Kind),
        metavar="KIND",
        help="end only what ls shows as this kind, such as rate_limiter (default: all)",
    )

    action("check", "say what the server is, what works there, and what to change")
    action("demo", "race buyers for 100 items, on an embedded server unless --url is given")
    return parser
