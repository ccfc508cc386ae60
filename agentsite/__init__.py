"""The Django project: settings, middleware and process entry points."""
