"""Actions on agents, rules, read-only marks and channels."""
