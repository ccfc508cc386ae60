"""HTML rendering of untrusted text from people, models and tools: escapes markup and marks hidden characters."""
