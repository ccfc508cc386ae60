"""Views for the run and call lists, search, exports and the overview."""
