"""What a Sentinel answers. It decides nothing: a failover tells it what it has learnt."""

from tests.simulation.model.server import Server

SERVICE = "locks"


class Sentinel(Server):
    """`named` is the server that it takes for the primary."""

    def __init__(self, scheduler, name, named, replicas, sentinels):
        super().__init__(scheduler, name)
        self.named = named
        self._epoch = 0
        self._failing_over = False
        self._counts = {"num-slaves": replicas, "num-other-sentinels": sentinels - 1}

    def lead_failover(self):
        """The leader shows the new epoch before the new address."""
        self._epoch, self._failing_over = self._epoch + 1, True

    def switch_to(self, primary):
        self._epoch += not self._failing_over
        self.named, self._failing_over = primary, False

    def execute(self, words, packet):
        if words == [b"SENTINEL", b"MYID"]:
            return self.name.encode()
        assert words == [b"SENTINEL", b"MASTERS"], words
        fields = self._counts | {
            "name": SERVICE,
            "ip": self.named.host,
            "port": 6379,
            "flags": "master,failover_in_progress" if self._failing_over else "master",
            "last-ok-ping-reply": int(self.named.seconds_silent * 1000),
            "config-epoch": self._epoch,
        }
        return [[str(word).encode() for pair in fields.items() for word in pair]]
