"""The effects of a write on every table: its own rows, foreign key actions and triggers."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tools.sql import limits
from tools.sql.metadata import ForeignKey, StatementPlan, Table, TableId, TableWrite
from tools.sql.prediction import Prediction
from tools.sql.session import DatabaseSession, InvalidStatementError
from tools.sql.tokens import quote_identifier
from tools.sql.update_delete_prediction import UpdateDeletePrediction

ACTION_DESCRIPTIONS = {"cascade": "changed to match", "set null": "set to NULL", "set default": "set to the default"}


@dataclass(frozen=True)
class Effect:
    """An action on rows of `table` that the preview shows or warns of."""

    table: Table
    action: str
    columns: frozenset[str] | None = None  # the columns that an update assigns, if they are known
    row_count: int | None = None  # None if the rows cannot be counted
    is_exact: bool = False  # False if `row_count` is only an upper bound
    rows_query: str = ""  # selects the row ids of the counted rows
    cascade_phrase: str = ""  # set for a foreign key action, such as "be deleted"


class SideEffects:
    """The transitive effects of the statement of `plan`. Cascades are counted where `prediction` knows the rows."""

    def __init__(self, session: DatabaseSession, plan: StatementPlan, prediction: Prediction | None) -> None:
        self.session, self.plan, self.prediction = session, plan, prediction
        self.effects: list[Effect] = []
        # The names of the tables that each trigger is known to write, keyed by "<trigger> on <table>".
        self.triggers: dict[str, list[str]] = {}
        self.cascades: list[str] = []
        # Lower bounds that the preview states for the changed rows, as (table, action, row count).
        self.minimum_counts: list[tuple[Table, str, int]] = []
        # The cascades that can reach one of the statement's own rows before the statement does.
        self.target_cascades: list[Effect] = []
        self._uncounted_writes: set[TableWrite] = set()
        self._path_counts: Counter[tuple[TableId, str]] = Counter()
        if prediction:
            table, action, row_count = prediction.table, prediction.write.verb, len(prediction.changes)
            rows_query = prediction.build_row_id_query() if isinstance(prediction, UpdateDeletePrediction) else ""
            self.minimum_counts.append((table, action, row_count))
            self._add_effect(Effect(table, action, prediction.assigned_columns, row_count, True, rows_query))
        else:
            self._add_uncounted_writes(plan.writes)
        self._describe_cascades()

    def _add_uncounted_writes(self, writes: Iterable[TableWrite]) -> None:
        for write in writes:
            self._add_effect(Effect(self.session.get_table(write.table_id), write.action, write.columns))

    def _add_effect(self, effect: Effect, path: tuple[ForeignKey, ...] = ()) -> None:
        """Add `effect` and all that it causes. `path` lists the foreign keys that lead to it from the statement."""
        self.effects.append(effect)
        table = effect.table
        if effect.row_count is None:
            if (write := TableWrite(table.id, effect.action, effect.columns)) in self._uncounted_writes:
                return
            self._uncounted_writes.add(write)
        changed_columns = table.get_changed_columns(
            [column.name for column in table.columns] if effect.columns is None else effect.columns
        )
        self._add_triggers(table, effect.action)
        if effect.action == "update" and changed_columns & table.partition_columns:
            # A row that moves to another partition is deleted and inserted, for triggers and keys to one partition.
            self._add_triggers(table, "delete")
            self._add_triggers(table, "insert")
            for foreign_key in table.referencing_keys:
                if foreign_key.parent_id != table.id:
                    self._add_cascade(Effect(table, "delete"), foreign_key, path)
        if effect.action == "insert" or effect.row_count == 0:
            return
        for foreign_key in table.referencing_keys:
            if effect.action == "delete" or not changed_columns.isdisjoint(foreign_key.referenced_columns):
                self._add_cascade(effect, foreign_key, path)

    def _add_triggers(self, table: Table, event: str, *, has_rows: bool = True) -> None:
        trigger_writes = self.plan.trigger_writes
        for trigger in table.triggers:
            label = f"{trigger.name} on {table.name}"
            can_fire = (has_rows or not trigger.is_row_level) and (
                trigger_writes is None or trigger.name in trigger_writes
            )
            if trigger.event == event and can_fire and label not in self.triggers:
                writes = trigger_writes[trigger.name] if trigger_writes else []
                self.triggers[label] = sorted({self.session.get_table(write.table_id).name for write in writes})
                self._add_uncounted_writes(writes)

    def _add_cascade(self, parent: Effect, foreign_key: ForeignKey, path: tuple[ForeignKey, ...]) -> None:
        key_action = foreign_key.on_delete if parent.action == "delete" else foreign_key.on_update
        if key_action not in ACTION_DESCRIPTIONS:
            return
        child_table = self.session.get_table(foreign_key.child_id)
        if (parent.action, key_action) == ("delete", "cascade"):
            effect = Effect(child_table, "delete", cascade_phrase="be deleted")
        else:
            columns = foreign_key.on_delete_columns if parent.action == "delete" else foreign_key.columns
            phrase = f"have {', '.join(columns)} {ACTION_DESCRIPTIONS[key_action]}"
            effect = Effect(child_table, "update", frozenset(columns), cascade_phrase=phrase)
        if child_table.family_ids & self.effects[0].table.family_ids:
            self.target_cascades.append(effect)
        # The number of paths can grow exponentially with the number of keys.
        self._path_counts[key_id := (foreign_key.child_id, foreign_key.join_condition)] += 1
        if parent.rows_query and self._path_counts[key_id] <= limits.MAX_PATHS_PER_FOREIGN_KEY:
            parent_query, is_exact = parent.rows_query, parent.action == "delete"
            if not path and not is_exact and isinstance(self.prediction, UpdateDeletePrediction):
                parent_query, is_exact = self.prediction.build_key_change_query(foreign_key.referenced_columns)
                if self._count_rows([parent_query]) == 0:
                    return
                # The statement may assign the referencing columns before the foreign key does.
                is_exact &= child_table.family_ids.isdisjoint(parent.table.family_ids)
            counted_effect = self._count_cascade(replace(effect, is_exact=is_exact), foreign_key, parent_query)
            if counted_effect.row_count == 0:
                self._add_triggers(child_table, effect.action, has_rows=False)
                return
            # A cycle has no bound on its depth, so only its first pass is counted.
            if counted_effect.row_count is not None and foreign_key not in path:
                effect = counted_effect
        self._add_effect(effect, (*path, foreign_key))

    def _count_cascade(self, effect: Effect, foreign_key: ForeignKey, parent_query: str) -> Effect:
        """Return `effect` with the rows that reference those of `parent_query`, or unchanged if some may be hidden."""
        child_table, parent_table = effect.table, self.session.get_table(foreign_key.parent_id)
        if not (child_table.is_readable and parent_table.is_readable):
            return effect
        rows_query = (
            f"SELECT {_qualify_row_id('sayso_child', child_table)} FROM {parent_table.foreign_key_scope} sayso_parent "
            f"JOIN {child_table.foreign_key_scope} sayso_child ON {foreign_key.join_condition} "
            f"WHERE ({_qualify_row_id('sayso_parent', parent_table)}) IN ({parent_query})"
        )
        # A row can be updated along several paths, but deleted only once.
        excluded_queries = self._list_deleted_row_queries(child_table) if effect.action == "delete" else []
        return replace(effect, rows_query=rows_query, row_count=self._count_rows([rows_query], excluded_queries))

    def _describe_cascades(self) -> None:
        effect_groups: defaultdict[tuple[TableId, str], list[Effect]] = defaultdict(list)
        for effect in self.effects:
            if effect.cascade_phrase:
                effect_groups[effect.table.id, effect.cascade_phrase].append(effect)
        for (_, phrase), effects in effect_groups.items():
            table, action = effects[0].table, effects[0].action
            counted_effects = [effect for effect in effects if effect.row_count]
            row_count = sum(effect.row_count or 0 for effect in effects)
            is_exact = all(effect.is_exact for effect in counted_effects)
            excluded_queries = self._list_deleted_row_queries(table)
            if action == "update" and counted_effects and (excluded_queries or len(counted_effects) > 1):
                distinct_count = self._count_rows([effect.rows_query for effect in counted_effects], excluded_queries)
                row_count, is_exact = (row_count, False) if distinct_count is None else (distinct_count, is_exact)
            if row_count:
                self.cascades.append(
                    f"{'' if is_exact else 'up to '}{format_row_count(row_count)} of {table.name} will also {phrase}"
                )
                self.minimum_counts.append((table, action, row_count if is_exact else 0))
            if len(counted_effects) < len(effects):
                self.cascades.append(
                    f"{'further' if row_count else 'any related'} rows of {table.name} will also {phrase}"
                )

    def _list_deleted_row_queries(self, table: Table) -> list[str]:
        return [
            effect.rows_query
            for effect in self.effects
            if effect.action == "delete" and effect.row_count and effect.table.family_ids & table.family_ids
        ]

    def _count_rows(self, queries: list[str], excluded_queries: Iterable[str] = ()) -> int | None:
        assert self.prediction
        compound_query = " EXCEPT ".join([" UNION ".join(queries), *excluded_queries])
        try:
            return int(self.prediction.fetch_rows(f"SELECT count(*) FROM ({compound_query}) AS counted")[0][0])
        except InvalidStatementError:
            return None  # counting needs privileges that a cascade does not


def _qualify_row_id(alias: str, table: Table) -> str:
    return ", ".join(f"{alias}.{quote_identifier(name)}" for name in table.row_id_columns)


def format_row_count(row_count: int) -> str:
    return f"{row_count:,} row{'s' * (row_count != 1)}"
