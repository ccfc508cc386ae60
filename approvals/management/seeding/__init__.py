"""The sample tools of the `seed` command, at the module path that SAYSO_TOOLS names."""
