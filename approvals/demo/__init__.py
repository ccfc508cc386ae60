"""Generates sample data for the `seed` command."""
