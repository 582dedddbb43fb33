"""The fenced write: Redis commands that are applied only if the hold still stands."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, cast

from redlock_py.api.hold import BaseHold
from redlock_py.core.losses import forgotten
from redlock_py.errors import LockError, LockLost
from redlock_py.stores.fence import fence, obstacle_to_fencing
from redlock_py.stores.primary import PrimaryStore
from redlock_py.stores.results import Refused
from redlock_py.transport.compat import EMPTY_RESPONSE, reply_readers

MOST_WORDS = 7900  # Lua cannot pass a command 8,000 arguments.
COUNTERS = ("INCR", "INCRBY", "DECR", "DECRBY", "HINCRBY")  # Large ones come back as text.


if TYPE_CHECKING:

    class Commands:
        """redis-py's are typed to return their replies, which a pipeline's do not."""

        def __init__(self, encoding: str, errors: str) -> None: ...

        def __getattr__(self, command: str) -> Callable[..., Self]: ...

        def get_encoder(self) -> Any: ...

else:
    from redlock_py.transport.compat import Commands


class BasePipeline(Commands):
    """Has redis-py's command methods. Each queues its command and returns the pipeline."""

    def __init__(self, hold: BaseHold) -> None:
        self._hold = hold
        self._store = cast(PrimaryStore, hold._claims[0].store)
        if obstacle := obstacle_to_fencing(self._store, hold._claims):
            raise LockError(
                f"lock {hold.name!r} has no pipeline(), as {obstacle}: fence with hold.token",
                name=hold.name,
            )
        super().__init__(*self._store.encoding)
        self._commands: list[tuple[str, list[bytes], dict[str, Any]]] = []

    def __len__(self) -> int:
        return len(self._commands)

    def __bool__(self) -> bool:
        return True

    def execute_command(self, *args: Any, **options: Any) -> Self:
        command = (args[0].decode() if isinstance(args[0], bytes) else args[0]).upper()
        encode = self.get_encoder().encode
        words = [bytes(encode(word)) for word in (*command.split(), *args[1:])]
        options.pop("keys", None)
        self._commands.append((command, words, options))
        return self

    def reset(self) -> None:
        """Drop the queued commands."""
        self._commands = []

    async def _execute(self, raise_on_error: bool) -> list[Any]:
        commands, self._commands = self._commands, []
        for command, words, _ in commands:
            if len(words) > MOST_WORDS:
                raise ValueError(
                    f"{command} has {len(words):,} arguments, and a fenced command takes at most "
                    f"{MOST_WORDS:,}: split it. Nothing was applied"
                )

        hold, session = self._hold, self._hold._session
        hold.check()
        if not hold._held.depth:
            reason = "it has been released"
            raise LockLost(f"lock {hold.name!r}: {reason}", name=hold.name, reason=reason)
        # redis-py knows the reply to a command that the server would refuse, as for `mget([])`.
        writes = [words for _, words, options in commands if EMPTY_RESPONSE not in options]
        replies = await session.query(fence(self._store, hold._claims, writes), hold.name)
        if isinstance(replies, Refused):
            lost = hold._claims[replies.lost]
            session.losses.declare(lost, forgotten(lost))
            raise cast(LockLost, session.losses.error(lost))

        for index, (_, _, options) in enumerate(commands):
            if EMPTY_RESPONSE in options:
                replies.insert(index, options.pop(EMPTY_RESPONSE))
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
            elif command in reply_readers():
                replies[index] = reply_readers()[command](reply, **options)
        return replies
