"""The built-in tools, one module per group of related tools."""
