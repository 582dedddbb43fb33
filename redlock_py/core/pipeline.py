"""The fenced write: Redis commands that are applied only if the hold still stands."""

from __future__ import annotations

import functools
from typing import Any, Self

import redis
from redis.commands.core import CoreCommands
from redis.connection import Encoder  # type: ignore[attr-defined]

from redlock_py.core.hold import BaseHold
from redlock_py.core.lease import FORGOTTEN
from redlock_py.errors import LockError, LockLost

MOST_WORDS = 7900  # Lua cannot pass a command 8,000 arguments.
COUNTERS = ("INCR", "INCRBY", "DECR", "DECRBY", "HINCRBY")  # Large ones come back as text.


@functools.cache
def _reply_readers() -> Any:
    return redis.Redis(protocol=2).response_callbacks  # Opens no connection.


class BasePipeline(CoreCommands):
    """Has redis-py's command methods. Each queues its command and returns the pipeline."""

    _event_dispatcher: Any = None

    def __init__(self, hold: BaseHold) -> None:
        self._hold = hold
        self._store = hold._held.leases[0].store
        if refusal := self._store.fence_refusal():
            raise LockError(
                f"lock {hold.name!r} has no pipeline(), as {refusal}: fence with hold.token",
                name=hold.name,
            )
        self._encoder = Encoder(*self._store.encoding, False)  # type: ignore[no-untyped-call]
        self._commands: list[tuple[str, list[bytes], dict[str, Any]]] = []

    def __len__(self) -> int:
        return len(self._commands)

    def __bool__(self) -> bool:
        return True

    def get_encoder(self) -> Encoder:
        return self._encoder

    def execute_command(self, *args: Any, **options: Any) -> Self:
        command = (args[0].decode() if isinstance(args[0], bytes) else args[0]).upper()
        encode: Any = self._encoder.encode
        words = [bytes(encode(word)) for word in (*command.split(), *args[1:])]
        options.pop("keys", None)
        self._commands.append((command, words, options))
        return self

    def reset(self) -> None:  # type: ignore[override]
        """Drop the queued commands."""
        self._commands = []

    async def _execute(self, raise_on_error: bool) -> list[Any]:
        commands, self._commands = self._commands, []
        flat = []
        for command, words, _ in commands:
            if len(words) > MOST_WORDS:
                raise ValueError(
                    f"{command} has {len(words):,} arguments, and a fenced command takes at most "
                    f"{MOST_WORDS:,}: split it. Nothing was applied"
                )
            flat += [b"%d" % len(words), *words]

        held = self._hold._held
        self._hold.check()
        if not held.depth:
            reason = "it has been released"
            raise LockLost(f"lock {held.name!r}: {reason}", name=held.name, reason=reason)
        replies = await held.engine.ask(self._store.fence(held.leases, flat), held.name)
        if isinstance(replies, int):
            lease = held.leases[replies - 1]
            lease.lose(FORGOTTEN)
            raise lease.error()

        for index, (command, _, options) in enumerate(commands):
            reply = replies[index]
            if isinstance(reply, Exception):
                if raise_on_error:
                    later = sum(isinstance(each, Exception) for each in replies[index + 1 :])
                    others = f"{later} more failed, and the rest" if later else "the others"
                    reply.add_note(f"from command {index + 1} ({command}); {others} were applied")
                    raise reply
            elif command in COUNTERS:
                replies[index] = int(reply)
            elif command in _reply_readers():
                replies[index] = _reply_readers()[command](reply, **options)
        return replies
