"""A lock on a majority of independent servers. Each keeps its vote in the native format."""
