"""redis-py's blocking and asyncio connections, behind the one `Wire` interface."""
