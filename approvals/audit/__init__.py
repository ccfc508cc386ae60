"""Appending to, sealing, verifying and exporting the audit trail."""
