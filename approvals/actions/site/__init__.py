"""Actions on the whole installation: setup, keys, the pause switch and restores."""
