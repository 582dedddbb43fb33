"""What the two faces share: clients, handles, holds and the checks on their arguments."""
