"""Getting a request to the right Redis primary, and its reply back. Knows nothing of locks."""
