"""Actions on people and their credentials."""
