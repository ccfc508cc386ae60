"""Views of the run pages: the task form, the conversation, cancellation and follow-ups."""
