"""The format of rate limiters, which shares nothing with that of locks."""
