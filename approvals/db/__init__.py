"""Database access: connections, compiled queries, the versioned write and group commit."""
