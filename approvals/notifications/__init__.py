"""Notifications: batches notices into messages and delivers them with retries."""
