"""Actions on runs and their calls."""
