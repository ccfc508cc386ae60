"""Views for people, sign-in, profiles and notification channels."""
