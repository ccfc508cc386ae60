"""The worker process: scheduling, leases, recovery and periodic jobs."""
