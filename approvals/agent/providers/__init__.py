"""Sources of model responses: the Messages API and the demo's script."""
