"""The guardian: the command's parent, which ends it even if `redlock run` is killed or stopped.

The guardian loads this package on its own, to start quickly and stay small. So these modules import
only the standard library and, by relative imports, each other.
"""
