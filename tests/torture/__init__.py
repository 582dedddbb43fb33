"""The fault run: workers take locks, a nemesis breaks things, a checker reads the history."""
