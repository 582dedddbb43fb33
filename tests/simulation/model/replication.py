"""The stream from a primary to one replica."""


class Feed:
    """Ships the primary's whole state after each write, which is cheap, as values are shared."""

    def __init__(self, primary, replica, lag):
        self.primary, self.replica = primary, replica
        self.acknowledged = 0
        self.longest_silence = 0.0
        self._scheduler = primary.scheduler
        self._lag = lag
        self._arrives_at = 0.0
        self._silent_from = self._silent_until = 0.0
        self.ship()

    @property
    def seconds_silent(self):
        now = self._scheduler.now
        return int(now) - int(self._silent_from) if now < self._silent_until else 0

    def silence(self, seconds):
        """Nothing gets through for so long. The primary goes on listing the replica."""
        self._silent_from = self._scheduler.now
        self._silent_until = self._silent_from + seconds
        self.longest_silence = max(self.longest_silence, seconds)

    def ship(self):
        scheduler, primary = self._scheduler, self.primary
        delay = self._lag * (0.5 + scheduler.random.random())
        self._arrives_at = max(self._arrives_at, max(scheduler.now, self._silent_until) + delay)
        scheduler.at(self._arrives_at, self._apply, dict(primary.keyspace.data), primary.offset)

    def _apply(self, data, offset):
        if self in self.primary.feeds:
            self.replica.keyspace.data, self.replica.offset = data, offset
            self._scheduler.after(self._lag, self._acknowledge, offset)

    def _acknowledge(self, offset):
        self.acknowledged = offset
        for link in list(self.primary.blocked):
            link.on_acknowledgement()
