"""What a database reports about its tables, and about the writes of a statement."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

# (schema, name), both unquoted
TableId = tuple[str, str]
# Changed rows by (table, action). The key is None for rows that the database cannot attribute to a table.
ChangeCounts = Counter[tuple[TableId, str] | None]


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    default: str | None
    is_generated: bool
    is_auto_increment: bool  # the database assigns the next sequence value
    source_columns: frozenset[str]  # the columns that a generated column is computed from


@dataclass(frozen=True)
class Trigger:
    name: str
    event: str
    is_before: bool
    is_row_level: bool = True


@dataclass(frozen=True)
class ForeignKey:
    """A foreign key from `columns` of the child table to `referenced_columns` of the parent."""

    child_id: TableId
    parent_id: TableId
    columns: list[str]
    referenced_columns: list[str]
    on_delete: str
    on_update: str
    on_delete_columns: list[str]  # the columns that ON DELETE SET NULL or SET DEFAULT assigns
    join_condition: str  # the key's own comparison, between the aliases sayso_parent and sayso_child


@dataclass(frozen=True)
class Table:
    id: TableId
    name: str
    qualified_name: str  # schema-qualified and quoted
    foreign_key_scope: str  # the FROM item for the rows that foreign keys apply to
    columns: list[Column]
    primary_key: list[str]
    row_id_columns: list[str]  # columns that identify a row within a transaction
    triggers: list[Trigger]
    referencing_keys: list[ForeignKey]
    unpredictable_reason: str | None  # why writes to this table cannot be predicted
    family_ids: frozenset[TableId]  # this table, the rest of its partition tree, and its inheritance children
    ancestor_names: list[str] = field(default_factory=list)  # the tables that also contain its rows
    partition_columns: frozenset[str] = frozenset()
    is_view: bool = False
    is_readable: bool = True  # False if privileges or row-level security may hide rows
    has_change_counts: bool = True  # False if its changes are counted under the key None

    def get_changed_columns(self, assigned_columns: Collection[str]) -> frozenset[str]:
        """Return `assigned_columns` and the generated columns that depend on them."""
        names = frozenset(assigned_columns)
        dependent_names = {column.name for column in self.columns if column.source_columns & names}
        return names if dependent_names <= names else self.get_changed_columns(names | dependent_names)


@dataclass(frozen=True)
class TableWrite:
    table_id: TableId
    action: str  # "insert", "update" or "delete"
    columns: frozenset[str] | None = None  # the columns that an update assigns, if they are known


@dataclass(frozen=True)
class StatementPlan:
    """The writes of a compiled statement, without its foreign key actions."""

    writes: list[TableWrite]
    # The writes of each trigger that can fire, by name. None if the database does not report them.
    trigger_writes: dict[str, list[TableWrite]] | None = None
    # The views and inheritance children that are written, and the tables whose rules rewrite the statement.
    indirect_table_names: list[str] = field(default_factory=list)
    is_rewritten: bool = False
    # The user's VOLATILE functions that the plan calls, including those in defaults, views and policies.
    volatile_functions: list[str] = field(default_factory=list)
