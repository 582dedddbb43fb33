"""Real clients and the real Lua, in virtual time. `World` is the way in for a scenario test."""

from tests.simulation.world import World

__all__ = ["World"]
