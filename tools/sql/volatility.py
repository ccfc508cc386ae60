"""Detection of volatile expressions, whose value at execution is unknown at preview time."""

from tools.sql.tokens import Tokens, get_called_functions, get_keyword

RANDOM_FUNCTIONS = {
    *("random", "random_normal", "randomblob", "gen_random_uuid", "gen_random_bytes", "gen_salt", "nextval"),
    *("uuidv4", "uuidv7", "uuid_generate_v1", "uuid_generate_v1mc", "uuid_generate_v4"),
}
VOLATILE_KEYWORDS = {
    *("current_timestamp", "current_date", "current_time", "localtime", "localtimestamp"),
    *("current_user", "current_role"),
}
VOLATILE_FUNCTIONS = {
    *("now", "transaction_timestamp", "statement_timestamp", "clock_timestamp", "timeofday", "age"),
    *("txid_current", "pg_current_xact_id", "pg_backend_pid", "last_insert_rowid", "changes", "total_changes"),
}
# SQLite functions that default to the current time, with the token offset of ")" when the time is omitted.
IMPLICIT_NOW_OFFSETS = {"date": 2, "time": 2, "datetime": 2, "julianday": 2, "unixepoch": 2, "strftime": 3}


def is_random_expression(tokens: Tokens) -> bool:
    return bool(get_called_functions(tokens) & RANDOM_FUNCTIONS) or any(
        token.keyword == "tablesample" for token in tokens
    )


def is_volatile_expression(tokens: Tokens, *, is_temporal: bool = False) -> bool:
    """Return True if `tokens` is a volatile expression. With `is_temporal`, a bare 'now' is a time, not text."""
    if is_random_expression(tokens) or get_called_functions(tokens) & VOLATILE_FUNCTIONS:
        return True
    return any(
        token.keyword in VOLATILE_KEYWORDS
        or (
            (is_temporal or len(tokens) > 1)
            and str(token.value or token.text).lower() in ("'now'", "now")
            and not token.name
        )
        or (
            token.keyword in IMPLICIT_NOW_OFFSETS
            and get_keyword(tokens, index + 1) == "("
            and get_keyword(tokens, index + IMPLICIT_NOW_OFFSETS[token.keyword]) == ")"
        )
        for index, token in enumerate(tokens)
    )
