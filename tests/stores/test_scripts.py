"""How a script is put together from its files."""

from redlock_py.stores import scripts


def test_a_script_is_sent_with_only_the_functions_that_it_can_reach():
    script = scripts.ALL["native/extend"]
    defines = lambda text, name: f"local function {name}(" in text  # noqa: E731
    for name in ("give_full_lease", "next_expiry"):  # It calls one, and `save` calls the other.
        assert defines(script.body.decode(), name)
    for name in ("grant_provisionally", "grant"):  # Only the first calls the second.
        assert defines(script.source, name) and not defines(script.body.decode(), name)
