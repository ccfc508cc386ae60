"""Time and size limits for one SQL call."""

STATEMENT_TIMEOUT_SECONDS = 30
LOCK_TIMEOUT_SECONDS = 10
CONNECT_TIMEOUT_SECONDS = 5
POOL_TIMEOUT_SECONDS = 20
# Connections from one process to one database: for queries, and for writes and their previews.
QUERY_POOL_SIZE = 8
WRITE_POOL_SIZE = 4
MAX_STATEMENT_CHARACTERS = 200_000
# Limits on the query result that is sent to the model.
MAX_RESULT_ROWS = 1_000
MAX_RESULT_CHARACTERS = 90_000
# Limits on the data read to predict a write, and on the part of it that the preview displays.
MAX_PREDICTED_ROWS = 10_000
MAX_READ_CHARACTERS = 16_000_000
MAX_PREVIEW_ROWS = 500
MAX_PREVIEW_CHARACTERS = 500_000
# Cascades that reach one foreign key along further paths are reported without a count.
MAX_PATHS_PER_FOREIGN_KEY = 5
