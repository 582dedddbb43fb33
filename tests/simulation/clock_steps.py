"""The servers' clocks step back now and then, as when NTP corrects them."""

LONGEST_STEP = 20
MOST_STEPS = 2


class ClockSteps:
    """No step is an outage, so nobody may wait for it. Only what was stored lasts longer."""

    def __init__(self, world, plan, truth, history):
        self._world, self._truth, self._history = world, truth, history
        for _ in range(MOST_STEPS):
            world.scheduler.after(world.scheduler.random.uniform(1, plan.seconds), self._step)

    def _step(self):
        seconds = self._world.scheduler.duration(0.002, LONGEST_STEP)
        self._history.fault("clock steps back", seconds)
        self._truth.clock_steps.append((self._world.now, seconds))
        for server in self._world.servers:
            server.step_clock(-seconds)
