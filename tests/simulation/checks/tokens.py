"""A token is greater than that of every earlier grant of the name."""

from collections import defaultdict

from tests.checks import TokenOrder
from tests.simulation.checks.base import Check


class Tokens(Check):
    """Checked in the order of the server's grants, and again as the callers see them."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._granted = defaultdict(lambda: (0, 0.0, None))  # By name: token, time and server.
        self._seen = defaultdict(TokenOrder)  # By name.

    def script_ran(self, step):
        if self.truth.quorum or step.server not in self.truth.servers:
            return
        grants = [(new.number, id) for id, new in step.began().items() if new.number]
        for token, id in sorted(grants):  # One release can grant several readers.
            last, granted_at, server = self._granted[step.name]
            if token <= last:
                text = f"{id.decode()} was granted {token} after {last}"
                excuses = self._excuses(step.name, granted_at, behind=step.now <= last)
                # If its caller did get that token, `entered` finds the fault.
                excuses["last token was the old primary's"] = (
                    step.now <= last and server is not step.server
                )
                self.history.judge("token order", step.name, text, excuses)
            self._granted[step.name] = (token, self.world.now, step.server)

    def entered(self, tenure):
        for name, id, token in tenure.parts:
            if token and (earlier := self._seen[name].add(tenure.asked, tenure.entered, token, id)):
                self._judge(tenure, name, token, *earlier)

    def _judge(self, tenure, name, token, seen_at, earlier, earlier_id):
        ago = (self.world.now - tenure.asked) * 1e6
        behind = any(server.micros() - ago <= earlier for server in self.truth.servers)
        excuses = self._excuses(name, seen_at, behind)
        # A deposed primary may have granted it after the server went back.
        excuses["clock behind a forgotten token"] = behind and earlier_id in self.truth.forgotten
        self.history.judge("token order", name, f"{tenure} got {token} after {earlier}", excuses)

    def _excuses(self, name, since, behind):
        """A server that has lost the last token has only its clock to go by."""
        evicted = any(at >= since for (_, key), at in self.truth.evictions.items() if key == name)
        lost = self.truth.went_back(since) or (evicted and self.truth.stepped_back > 0)
        return {"clock behind the last token": behind and lost}
