"""The face for threads and greenlets. Its names are exported by `redlock_py`."""
