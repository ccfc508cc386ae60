"""Views for a run's timeline and evidence, and for the site log."""
