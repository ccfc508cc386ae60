"""Search, statistics and export of past runs and calls."""
