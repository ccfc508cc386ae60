"""State-changing operations. Each action authorizes its actor and commits atomically with its audit events."""
