"""The plan of a write statement: its predicted rows, its side effects and its preview."""

import re

from tools import previews
from tools.errors import ToolError
from tools.previews import Preview
from tools.sql.insert_prediction import InsertPrediction
from tools.sql.prediction import Prediction
from tools.sql.row_preview import build_rows_preview
from tools.sql.session import DatabaseSession, UnpredictableStatementError
from tools.sql.side_effects import SideEffects, format_row_count
from tools.sql.tokens import Statement, get_keyword_index
from tools.sql.update_delete_prediction import UpdateDeletePrediction
from tools.sql.write_statements import parse_all_writes, parse_main_write

QUOTED_IDENTIFIER_PATTERN = re.compile(r'"((?:[^"]|"")*+)"')


class WritePlan:
    """The predicted effect of a write, computed with reads only, for the preview and again before execution."""

    def __init__(self, session: DatabaseSession, statement: Statement, database: str, max_rows: int) -> None:
        self.session, self.database, self.max_rows = session, database, max_rows
        tokens = statement.tokens
        self.parsed_writes, self.main_write = parse_all_writes(tokens), parse_main_write(tokens)
        is_select_into = not self.main_write and get_keyword_index(tokens, "into") < len(tokens)
        if not self.parsed_writes or is_select_into:
            raise ToolError(
                "`sql` must be one INSERT, UPDATE, DELETE or MERGE. sql_execute does not change a schema or a "
                "setting. For a SELECT, use sql_query."
            )
        self.called_functions = session.validate_access(statement, is_write=True)
        self.statement_plan = session.plan_statement(statement)
        self.prediction: Prediction | None = None
        try:
            self.prediction = self._build_prediction(statement)
        except UnpredictableStatementError as error:
            self.unpredictable_reason = str(error)
        self.side_effects = SideEffects(session, self.statement_plan, self.prediction)

    def _build_prediction(self, statement: Statement) -> Prediction:
        if self.called_functions:
            raise UnpredictableStatementError(
                f"it calls {self.called_functions[0]}(), which may have effects of its own"
            )
        if self.statement_plan.is_rewritten:
            raise UnpredictableStatementError("it goes through a view, or a table with rules that rewrite it")
        writes = self.statement_plan.writes
        if self.main_write and self.main_write.is_conditional:
            raise UnpredictableStatementError("what it does to each row depends on the rows that it meets")
        if not self.main_write or len(self.parsed_writes) > 1:
            raise UnpredictableStatementError("it changes rows inside WITH")
        table = self.session.get_table(writes[0].table_id)
        if table.unpredictable_reason:
            raise UnpredictableStatementError(f"{table.name} {table.unpredictable_reason}")
        if [write.action for write in writes] != [self.main_write.verb]:
            raise UnpredictableStatementError("it makes several kinds of change")
        return (InsertPrediction if self.main_write.verb == "insert" else UpdateDeletePrediction)(
            self.session, statement, self.main_write, table
        )

    @property
    def row_limit(self) -> int:
        """The maximum number of rows that may change: the counted rows plus `max_rows` uncounted ones."""
        return self.max_rows + sum(effect.row_count or 0 for effect in self.side_effects.effects)

    @property
    def can_change_any_table(self) -> bool:
        """Whether the preview warns of a trigger or function whose writes the database does not report."""
        has_opaque_triggers = self.statement_plan.trigger_writes is None and self.side_effects.triggers
        return bool(has_opaque_triggers or self.called_functions or self.statement_plan.volatile_functions)

    def build_preview(self, call_id: str) -> Preview:
        side_effects, statement_plan = self.side_effects, self.statement_plan
        preview = missing_where_preview = self._build_missing_where_preview()
        if not self.prediction:
            table_names = dict.fromkeys([*self._list_target_names(), *statement_plan.indirect_table_names])
            preview += previews.warning(
                f"The effect on {', '.join(table_names)} in {self.database} cannot be predicted, "
                f"because {self.unpredictable_reason}. "
                f"If more than {format_row_count(self.max_rows)} would change, it is rolled back."
            )
        for cascade in side_effects.cascades:
            preview += previews.warning(f"Cascade: {cascade}.")
        routines = [
            f"trigger {label} may run{f' and change {", ".join(names)}' if names else ''}"
            for label, names in side_effects.triggers.items()
        ] + [
            f"function {name}() may run"
            for name in statement_plan.volatile_functions
            if name not in self.called_functions
        ]
        for routine in routines:
            preview += previews.warning(f"The {routine}. What it does is not shown here.")
        if self.prediction:
            if self.can_change_any_table or any(effect.row_count is None for effect in side_effects.effects):
                preview += previews.text(
                    f"If more than {format_row_count(self.max_rows)} would change unseen, all is rolled back."
                )
            preview += build_rows_preview(self.prediction, self.database, call_id)
        written_names = {
            name for effect in side_effects.effects for name in (effect.table.name, *effect.table.ancestor_names)
        }.union(statement_plan.indirect_table_names)
        return preview + previews.facts(
            rows=len(self.prediction.changes) if self.prediction else self.max_rows,
            predicted=self.prediction is not None,
            # PostgreSQL quotes names such as user and Payment, and a deny rule must match either spelling.
            tables=sorted(written_names.union(map(_unquote_identifiers, written_names))),
            actions=sorted({effect.action for effect in side_effects.effects}),
            missing_where=bool(missing_where_preview.data["parts"]),
            cascades=bool(side_effects.cascades),
            triggers=bool(routines),
        )

    def _build_missing_where_preview(self) -> Preview:
        preview = Preview()
        for write in self.parsed_writes:
            if write.verb in ("update", "delete") and not write.where:
                scope_phrase = "every row that its join finds in" if write.joined_tables else "every row of"
                table_names = self._list_target_names(write.verb) or self.statement_plan.indirect_table_names
                preview += previews.warning(
                    f"There is no WHERE: this {write.verb}s {scope_phrase} {' or '.join(table_names)}."
                )
        return preview

    def _list_target_names(self, action: str | None = None) -> list[str]:
        writes = [write for write in self.statement_plan.writes if action in (None, write.action)]
        return list(dict.fromkeys(self.session.get_table(write.table_id).name for write in writes))


def _unquote_identifiers(table_name: str) -> str:
    return QUOTED_IDENTIFIER_PATTERN.sub(lambda match: match[1].replace('""', '"'), table_name)
