"""A model of Redis, with just the commands that the library uses."""
