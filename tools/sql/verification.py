"""Comparison of what a statement changed with what its preview showed, before the commit."""

from collections import Counter, defaultdict

from tools.errors import ToolError
from tools.sql.metadata import ChangeCounts, TableId
from tools.sql.plan import WritePlan
from tools.sql.prediction import DeferredValue, Prediction
from tools.sql.session import Row
from tools.sql.side_effects import Effect, SideEffects, format_row_count


def verify_change_counts(plan: WritePlan, change_counts: ChangeCounts) -> int:
    """Raise ToolError unless the preview showed or warned of all `change_counts`. Return the changed row count.

    `max_rows` applies only to the tables and actions for which the preview warned of uncounted rows.
    """
    effects = plan.side_effects.effects
    # Partitions and inheritance children are counted with the table through which they are written.
    group_ids = {table_id: effect.table.id for effect in reversed(effects) for table_id in effect.table.family_ids}
    actual_counts, maximum_counts, minimum_counts = ChangeCounts(), ChangeCounts(), ChangeCounts()
    for key, row_count in change_counts.items():
        actual_counts[key and (group_ids.get(key[0], key[0]), key[1])] += row_count
    for effect in effects:
        maximum_counts[group_ids[effect.table.id], effect.action] += effect.row_count or 0
    uncounted_keys = {
        key for effect in effects if effect.row_count is None for key in _list_count_keys(effect, group_ids)
    }
    for group_id in {group_ids[effect.table.id] for effect in effects if effect.table.partition_columns}:
        _merge_moved_rows(group_id, actual_counts, maximum_counts)

    excess_counts = actual_counts - maximum_counts
    for key in excess_counts:
        if key not in uncounted_keys and not plan.can_change_any_table:
            raise _build_mismatch_error(key, "more", maximum_counts[key])
    if excess_counts.total() > plan.max_rows:
        raise ToolError(
            f"Rolled back: the statement changes more than `max_rows` ({plan.max_rows:,}) rows that the preview did "
            "not count, including triggers and cascades. Match fewer rows, or increase `max_rows`."
        )
    # Any uncounted effect may skip a counted row, or remove it first.
    if not (uncounted_keys or plan.side_effects.triggers or plan.can_change_any_table):
        for table, action, row_count in plan.side_effects.minimum_counts:
            key = group_ids[table.id], action
            # Deleted rows are distinct, but updates may overlap.
            minimum_counts[key] = (
                minimum_counts[key] + row_count if action == "delete" else max(minimum_counts[key], row_count)
            )
        if key := next(iter(minimum_counts - actual_counts), None):
            raise _build_mismatch_error(key, "fewer", minimum_counts[key])
    return actual_counts.total()


def _list_count_keys(effect: Effect, group_ids: dict[TableId, TableId]) -> list[tuple[TableId, str] | None]:
    if not effect.table.has_change_counts:
        return [None]
    can_move_rows = effect.action == "update" and effect.table.partition_columns
    actions = ["update", "delete", "insert"] if can_move_rows else [effect.action]
    return [(group_ids[effect.table.id], action) for action in actions]


def _merge_moved_rows(group_id: TableId, actual_counts: ChangeCounts, maximum_counts: ChangeCounts) -> None:
    """Count each row that moved to another partition as the update that was shown, not as a delete and an insert."""
    insert_key, update_key, delete_key = ((group_id, action) for action in ("insert", "update", "delete"))
    moved_count = min(
        actual_counts[insert_key] - maximum_counts[insert_key],
        actual_counts[delete_key],
        maximum_counts[update_key] - actual_counts[update_key],
    )
    if moved_count > 0:
        actual_counts.update({insert_key: -moved_count, delete_key: -moved_count, update_key: moved_count})


def _build_mismatch_error(key: tuple[TableId, str] | None, comparison: str, preview_count: int) -> ToolError:
    table_name, action = (".".join(key[0]), key[1]) if key else ("a virtual or internal table", "change")
    return ToolError(
        f"Rolled back: the statement {action}s {comparison} rows in {table_name} than the preview showed "
        f"({format_row_count(preview_count)}). `max_rows` does not apply. Change that table in a separate statement."
    )


def verify_written_rows(prediction: Prediction, side_effects: SideEffects, written_rows: list[Row]) -> None:
    """Raise ToolError unless `written_rows`, which RETURNING gave, equal the predicted rows."""
    table, verb = prediction.table, prediction.write.verb
    expected_rows = [new_row or old_row or () for old_row, new_row in prediction.changes]
    # A BEFORE trigger may alter or skip a row, and a cascade may change it first.
    has_before_trigger = any(
        trigger.is_before and f"{trigger.name} on {table.name}" in side_effects.triggers for trigger in table.triggers
    )
    can_skip_rows = has_before_trigger or any(effect.action == "delete" for effect in side_effects.target_cascades)
    cascaded_names = table.get_changed_columns(
        [name for effect in side_effects.target_cascades for name in effect.columns or ()]
    )
    key_names = set() if verb == "insert" else set(table.primary_key) - prediction.assigned_columns
    compared_indexes = [
        index
        for index, column in enumerate(table.columns)
        if column.name not in cascaded_names and (not has_before_trigger or column.name in key_names)
    ]
    # Rows are grouped by which columns have predicted values, because this can vary within one INSERT.
    row_counts: defaultdict[tuple[int, ...], Counter[Row]] = defaultdict(Counter)
    for row in expected_rows:
        known_indexes = tuple(index for index in compared_indexes if not isinstance(row[index], DeferredValue))
        row_counts[known_indexes][tuple(row[index] for index in known_indexes)] += 1
    index_groups = sorted(row_counts, key=len, reverse=True)

    def consume_expected_row(row: Row) -> bool:
        for known_indexes in index_groups:
            if row_counts[known_indexes][known_values := tuple(row[index] for index in known_indexes)]:
                row_counts[known_indexes][known_values] -= 1
                return True
        return False

    if not all(map(consume_expected_row, written_rows)) or (
        len(written_rows) < len(expected_rows) and not can_skip_rows
    ):
        raise ToolError(
            "Rolled back: the database did not write the rows that the preview showed. "
            "Select the rows by primary key, and use literal values."
        )
