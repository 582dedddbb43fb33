"""The verb `watch`: ask, subscribe and sleep, until something has happened. It takes nothing.

A client's watchers of one name form a line. Its first asks for all of them.
"""

import math
from collections.abc import Callable
from functools import partial

from redlock_py.core.calls import Calls, Wait
from redlock_py.core.turns import Answer, Turn, Turns
from redlock_py.errors import Outage
from redlock_py.runtime import Coro, Runtime
from redlock_py.stores.questions import Question, Sight


class Watch:
    """One caller. `before_sleep` may raise, if the caller must not wait."""

    def __init__(
        self,
        runtime: Runtime,
        calls: Calls,
        turns: Turns,
        turn: Turn,
        question: Question,
        before_sleep: Callable[[], Coro[None]] | None,
    ) -> None:
        self._clock = runtime.clock
        self._calls = calls
        self._turns = turns
        self._turn = turn
        self._question = question
        self._before_sleep = before_sleep
        self._sight = Sight(passed=False)
        self._listed = False  # The server may show it as a watcher.
        self._leaving = False

    async def run(self) -> Sight:
        """The last that it saw."""
        turn, question = self._turn, self._question
        try:
            await self._turns.queue(turn, question, self._ask)
        except BaseException as error:
            if isinstance(error, Outage):  # The server will not hear of a withdrawal either.
                if turn.wait.stopped or (turn.wait.patience and self._leaving):
                    return self._sight
            elif self._listed and question.sent:
                once = Wait(turn.wait.name, math.inf, 0)
                await self._calls.undo(partial(question.withdraw, turn.id), error, once)
            raise
        return self._sight

    async def _ask(self) -> Answer:
        turn, question, wait = self._turn, self._question, self._turn.wait
        time_is_up = wait.stopped or self._clock() >= wait.deadline
        if isinstance(turn.mail, Sight):
            self._sight = turn.mail
        elif time_is_up and self._listed:
            await self._leave(wait._replace(patience=0))
        elif not wait.stopped:
            await self._look(wait, waits=not time_is_up)
        sight = self._sight
        delay = 0 if sight.passed else min(sight.retry_in, question.heartbeat)
        return Answer(sight.passed, delay, question.key, question.line)

    async def _leave(self, wait: Wait) -> None:
        self._leaving = True
        if not wait.stopped:  # It may have missed the news, as when its event loop was blocked.
            await self._look(wait, waits=False)
        if self._listed:
            self._listed = False
            await self._calls.call(partial(self._question.withdraw, self._turn.id), wait)

    async def _look(self, wait: Wait, waits: bool) -> None:
        turn, question = self._turn, self._question
        self._listed |= waits
        deadline = wait.deadline if waits else math.inf
        ask = partial(question.ask, turn.id, waits, deadline)
        sight = self._sight = await self._calls.call(ask, wait)
        if sight.passed:
            self._listed = False
            self._turns.deliver(question.line, sight, lambda each: each.ticket in sight.covers)
        elif waits:
            turn.ticket = question.ticket
            turn.order = min(turn.order, (question.rank, self._clock(), turn.id))
            if self._before_sleep is not None:
                await self._before_sleep()
