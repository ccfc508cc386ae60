"""The gate: prepares a call, applies the rules, changes its status and executes it."""
