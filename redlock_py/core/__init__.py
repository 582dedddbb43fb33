"""Owners, leases, waiting and renewal: written once for both faces, with no sockets."""
