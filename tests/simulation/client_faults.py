"""Faults that strike one process at a time, so that the others have no excuse."""

from tests.simulation.calls import FOREIGN
from tests.simulation.coordination import OWN_NAMES
from tests.simulation.workload import USES

MISHAP_RATE = 0.25  # Of the packets of a process whose network is bad.
RARE_REQUESTS = {"force": 0.5, "fence": 0.02, "extend": 0.05}  # Their rates on any network.
CANCEL_RATE = 0.05


class ClientFaults:
    """Each fault's method returns how long to wait before the next."""

    def __init__(self, world, plan, history, workload, observer):
        self._world = world
        self._plan = plan
        self._history = history
        self._workload = workload
        self._observer = observer
        self._scheduler, self._random = world.scheduler, world.scheduler.random
        self._bad_until = {}  # By process.
        self._forcing = {}
        self._processes = [workload.start_process() for _ in range(plan.processes)]
        world.network.choose_mishap = self._choose_mishap
        workload.on_call = self._maybe_cancel
        self._scheduler.after(0.5, self._strike)

    @property
    def _over(self):
        return self._world.now >= self._plan.seconds or self._world.closed

    def _strike(self):
        if self._over:
            return
        faults = {
            self._spoil_network: 10,
            self._pause: 2,
            self._cut_off: 1,
            self._cut_connections: 2,
            self._kill: 1,
            self._close: 0.5,
            self._force: 0 if self._plan.quorum else 2,
        }
        (fault,) = self._random.choices(list(faults), faults.values())
        process = self._random.choice(self._processes)
        self._scheduler.after(fault(process) + self._random.expovariate(2), self._strike)

    def _choose_mishap(self, connection, packet):
        name, what = self._observer.describe(packet)
        bad = self._world.now < self._bad_until.get(packet.process, 0)
        rate = max(MISHAP_RATE * bad, RARE_REQUESTS.get(what, 0))
        if not rate or self._random.random() >= rate or self._over:
            return None
        mishap = self._random.choice(self._plan.mishaps)
        self._history.fault(mishap.value, packet.process, what, "to", connection.server, name=name)
        return mishap

    def _maybe_cancel(self, call):
        if self._random.random() < CANCEL_RATE:
            for _ in range(self._random.choice((1, 1, 2))):  # A second one strikes the clean-up.
                steps = int(self._scheduler.duration(1, 40))
                call.process.after_steps(steps, lambda: self._workload.cancel(call))

    def _soon(self, process, kind, action):
        """Strike between two of the process's callbacks, which is when it is doing something."""

        def strike():
            if not self._over:
                self._history.fault(kind, process)
                action()

        process.after_steps(self._random.randint(1, 30), strike)

    def _spoil_network(self, process):
        seconds = self._random.uniform(0.2, 1.5)
        self._bad_until[process] = self._world.now + seconds
        return seconds / 2

    def _pause(self, process):
        seconds = self._scheduler.duration(0.05, 6)
        self._soon(process, "pause", lambda: process.pause(seconds))
        return seconds / 2

    def _cut_off(self, process):
        seconds = self._scheduler.duration(0.05, 6)
        self._soon(process, "cut off", lambda: process.cut_off(seconds))
        return seconds / 2

    def _cut_connections(self, process):
        def cut():
            for connection in list(process.connections):
                connection.cut()

        self._soon(process, "cut connections", cut)
        return 0

    def _kill(self, process):
        power_off = self._random.random() < 0.3
        self._soon(process, "power off" if power_off else "kill", lambda: process.kill(power_off))
        return self._replace(process)

    def _close(self, process):
        self._soon(process, "close", lambda: process.create_task(self._workload.close(process)))
        return self._replace(process)

    def _replace(self, process):
        self._processes[self._processes.index(process)] = self._workload.start_process()
        return 0

    def _force(self, process):
        names = [USES[use][0][0] for use in self._plan.uses]
        names += [OWN_NAMES[use] for use in self._plan.coordination if use in OWN_NAMES]
        name = self._random.choice(names)
        if name not in FOREIGN and (process not in self._forcing or self._forcing[process].done()):
            self._history.fault("force_release", process, name=name)
            self._forcing[process] = process.create_task(self._workload.force(process, name))
        return 0
