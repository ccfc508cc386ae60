"""The Django application: runs, their calls, the approval gate and the audit trail."""
