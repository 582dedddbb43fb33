"""Who is calling, and what that means for the holds that it has.

All that reads CPython's internals is here. Each such trick checks that it still works, and raises
if it does not: two jobs that silently shared an owner would both get in.
"""
