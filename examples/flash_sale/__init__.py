"""A web shop that sells one scarce product under a lock. Start reading at `purchase.py`."""
