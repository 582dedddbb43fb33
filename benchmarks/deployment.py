"""The servers that a round runs on, and the links that lead to them."""

from tests.support.distance import Distance
from tests.support.servers import Group, closed_on_failure


class Deployment(Group):
    """A primary, perhaps with a replica beside it. Only the clients are ever far away."""

    def __init__(self, replica: bool) -> None:
        super().__init__()
        self._links: dict[float, Distance] = {}
        with closed_on_failure(self):
            self.primary = self.add()
            if replica:
                self.add().follow(self.primary)

    def link(self, round_trip: float) -> Distance:
        """The same link each time, so that clients keep their connections between rounds."""
        if round_trip not in self._links:
            self._links[round_trip] = self.enter_context(Distance(self.primary.port, round_trip))
        return self._links[round_trip]
