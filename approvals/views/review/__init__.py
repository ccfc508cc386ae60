"""Views of the review pages: the queue, call details, decisions and batches."""
