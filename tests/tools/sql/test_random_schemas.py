"""A seeded property test: on random schemas, a statement changes what its preview showed, or nothing."""

import os
import random
import re
from collections import Counter, defaultdict

import pytest

from tests.tools.sql import shop_database as shop_fixtures
from tools import ToolError
from tools.sql.side_effects import SideEffects

shop_database = shop_fixtures.shop_database
sqlite_database, postgres_database = shop_fixtures.sqlite_database, shop_fixtures.postgres_database

SCHEMA_COUNT = int(os.environ.get("SQL_SCHEMA_COUNT", "12"))
STATEMENTS_PER_SCHEMA, ROW_COUNT = 4, 6
TABLE_NAMES = ["t0", "t1", "t2"]
KEY_ACTIONS = ["CASCADE", "CASCADE", "CASCADE", "SET NULL", "SET NULL", "SET DEFAULT", "NO ACTION"]
CASCADE_PATTERN = re.compile(r"Cascade: (up to |further |any related )?(\d+)? ?rows? of (\w+) will also (be|have)")


class RandomSchema:
    """Tables with random keys, actions, collations, triggers and partitions. `name` identifies a row for the test."""

    def __init__(self, database, seed):
        self.database, self.random, self.is_postgres = database, random.Random(seed), database.is_postgres
        self.statements, self.key_columns, self.case_insensitive_tables = [], {}, set()
        if self.is_postgres:
            self.statements.append(
                "DROP SCHEMA shop CASCADE; CREATE SCHEMA shop; CREATE COLLATION nocase "
                "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
            )
        else:
            self.statements += [f"DROP TABLE IF EXISTS {name}" for name in [*TABLE_NAMES, "audit"]]
        self.statements.append("CREATE TABLE audit (name text)")
        for table_name in TABLE_NAMES:
            self.add_table(table_name)
        if self.random.random() < 0.35:
            self.add_trigger(self.random.choice(TABLE_NAMES))
        if self.is_postgres and self.random.random() < 0.25:
            table_name = self.random.choice(TABLE_NAMES[1:])
            self.statements.append(
                f"ALTER TABLE {table_name} ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON {table_name} USING (id < 3)"
            )
        database.execute_script(";\n".join(self.statements))

    def add_table(self, name):
        choice, is_partitioned = self.random.choice, self.is_postgres and self.random.random() < 0.35
        if is_case_insensitive := choice([True, False]):
            self.case_insensitive_tables.add(name)
        self.key_columns[name] = ["id"] if is_partitioned else ["id", "code", "twice", "id, size"]
        unique = "" if is_partitioned else "UNIQUE"
        definitions = [
            f"id integer PRIMARY KEY, name text, size integer, code text {'COLLATE nocase' * is_case_insensitive} "
            f"{unique}, twice integer GENERATED ALWAYS AS (size * 2) STORED {unique}"
        ]
        constraints = [] if is_partitioned else ["UNIQUE (id, size)"]
        rows = [[index, f"'{name}-{index}'", index, f"'k{index}'"] for index in range(1, ROW_COUNT + 1)]
        column_names = ["id", "name", "size", "code"]
        for key_index in range(choice([0, 1] if name == "t0" else [1, 2])):
            parent_name = choice(list(self.key_columns))
            key = choice(self.key_columns[parent_name])
            child_columns = [f"ref{key_index}_{column}" for column in key.split(", ")]
            column_names += child_columns
            # PostgreSQL mishandles a key between different nondeterministic collations, and version 18 rejects it.
            has_collation = self.is_postgres and parent_name in self.case_insensitive_tables
            column_type = f"text {'COLLATE nocase' * has_collation}" if key == "code" else "integer"
            definitions += [f"{column} {column_type}" for column in child_columns]
            constraints.append(
                f"FOREIGN KEY ({', '.join(child_columns)}) REFERENCES {parent_name} ({key}) "
                f"ON DELETE {choice(KEY_ACTIONS)} ON UPDATE {choice(KEY_ACTIONS)}"
            )
            for row in rows:
                index = self.random.randint(1, ROW_COUNT)
                prefix = choice("kK") if parent_name in self.case_insensitive_tables else "k"
                value = {"code": f"'{prefix}{index}'", "twice": index * 2}.get(key, index)
                row.extend([choice([value, value, value, "NULL"])] * len(child_columns))
        suffix = (
            "PARTITION BY RANGE (id)" if is_partitioned else "" if self.is_postgres else choice(["", "WITHOUT ROWID"])
        )
        self.statements.append(f"CREATE TABLE {name} ({', '.join(definitions + constraints)}) {suffix}")
        if is_partitioned:
            self.statements += [
                f"CREATE TABLE {name}_low PARTITION OF {name} FOR VALUES FROM (0) TO (4)",
                f"CREATE TABLE {name}_high PARTITION OF {name} DEFAULT",
            ]
        values_sql = ", ".join(f"({', '.join(map(str, row))})" for row in rows)
        self.statements.append(f"INSERT INTO {name} ({', '.join(column_names)}) VALUES {values_sql}")

    def add_trigger(self, table_name):
        event = f"{self.random.choice(['BEFORE', 'AFTER'])} {self.random.choice(['INSERT', 'UPDATE', 'DELETE'])}"
        body = "INSERT INTO audit SELECT 'entry ' || count(*) FROM audit"
        self.statements.append(
            f"CREATE FUNCTION act() RETURNS trigger AS $$BEGIN {body}; RETURN coalesce(NEW, OLD); END$$ "
            f"LANGUAGE plpgsql; CREATE TRIGGER watch {event} ON {table_name} "
            f"FOR EACH {self.random.choice(['ROW', 'STATEMENT'])} EXECUTE FUNCTION act()"
            if self.is_postgres
            else f"CREATE TRIGGER watch {event} ON {table_name} BEGIN {body}; END"
        )

    def build_statement(self, number):
        choice, index = self.random.choice, self.random.randint(1, ROW_COUNT)
        name = choice(["t0", *TABLE_NAMES])
        target = choice([name, f'"{name}"', f"shop.{name} *" if self.is_postgres else f"'{name.upper()}'"])
        condition = choice([f"id = {index}", f"id IN ({index}, {index - 1})", f"size > {index}"])
        offset = 10 ** (number + 1)
        assignment = choice(
            [f"id = id + {offset}", f"size = size + {offset}", "code = code || 'x'", "code = upper(code)", "id = id"]
        )
        insert_sql = f"INSERT INTO {name} (id, name) VALUES ({choice([index, offset - 1])}, 'new-{number}')"
        return choice(
            [f"DELETE FROM {target} WHERE {condition}", f"UPDATE {target} SET {assignment} WHERE {condition}"] * 4
            + [insert_sql, f"{insert_sql} ON CONFLICT (id) DO UPDATE SET size = {offset * 7}"]
        )

    def dump_rows(self):
        rows = {}
        for table_name in [*TABLE_NAMES, "audit"]:
            cursor = self.database.connection.execute(f"SELECT * FROM {table_name}")
            for values in cursor.fetchall():
                row = dict(zip([column[0] for column in cursor.description], values, strict=True))
                rows[table_name, row["name"]] = row
        return rows


def assert_difference_matches_preview(call, target_name, old_rows, new_rows):
    """Compare the tables' contents with the text of the preview, as a reviewer would."""
    changed_names = defaultdict(set)
    for key in old_rows.keys() | new_rows.keys():
        if old_rows.get(key) != new_rows.get(key):
            action = "insert" if key not in old_rows else "delete" if key not in new_rows else "update"
            changed_names[key[0], action].add(key[1])
    warned_counts, exact_counts = Counter(), Counter()
    for qualifier, row_count, table_name, verb in CASCADE_PATTERN.findall(call.warnings):
        key = table_name, "delete" if verb == "be" else "update"
        warned_counts[key] += int(row_count or 1000)
        exact_counts[key] = max(exact_counts[key], 0 if qualifier else int(row_count))
    cascade_counts = Counter({key: len(names) for key, names in changed_names.items()})
    if "further" not in call.warnings and "any related" not in call.warnings:
        assert not exact_counts - cascade_counts
    for before, after in zip(call.rows_before, call.rows_after, strict=True):
        shown_row = dict(zip(call.columns, after or before, strict=True))
        key, action = (
            (target_name, shown_row["name"]),
            "update" if before and after else "insert" if after else "delete",
        )
        cascade_counts[target_name, action] -= key[1] in changed_names[target_name, action]
        assert (key in new_rows) == bool(after)
        for column, value in (old_rows.get(key, {}) | shown_row).items() if after else ():
            is_cascaded = column.startswith("ref") and warned_counts[target_name, "update"]
            assert new_rows[key][column] == value or value == "‹computed›" or is_cascaded
    for table_name, action in cascade_counts - warned_counts:
        is_unpredicted_target = table_name == target_name and "cannot be predicted" in call.warnings
        assert is_unpredicted_target or (table_name == "audit" and "trigger watch" in call.warnings), action
    for (table_name, action), names in changed_names.items():
        if names and table_name != "audit":
            assert table_name in call.facts["tables"] and action in call.facts["actions"]


@pytest.mark.parametrize("are_cascades_detected", [True, False])
def test_difference_equals_preview_or_nothing_changes(shop_database, monkeypatch, are_cascades_detected):
    if shop_database.is_postgres:
        monkeypatch.setenv("SAYSO_SQL_SHOP", shop_database.create_restricted_role())
    if not are_cascades_detected:
        # The check before the commit must hold on its own, whatever the preview missed.
        monkeypatch.setattr(SideEffects, "_add_cascade", lambda *arguments: None)
    outcomes = Counter()
    for seed in range(SCHEMA_COUNT * (1 if shop_database.is_postgres else 3) // (1 if are_cascades_detected else 2)):
        schema = RandomSchema(shop_database, seed)
        for number in range(STATEMENTS_PER_SCHEMA):
            sql, old_rows = schema.build_statement(number), schema.dump_rows()
            call = shop_database.prepare_statement_call(sql, max_rows=10_000)
            # A PostgreSQL trigger's warning covers every table, and so any cascade that was not detected.
            if shop_database.is_postgres and call.facts["triggers"] and not are_cascades_detected:
                continue
            try:
                try:
                    call.execute_statement()
                except ToolError as error:
                    assert schema.dump_rows() == old_rows
                    is_mismatch = "preview showed" in str(error)
                    assert is_mismatch or re.search("constraint|policy", str(error))
                    assert not (is_mismatch and are_cascades_detected)
                    outcomes["mismatch" if is_mismatch else "violation"] += 1
                else:
                    target_name = re.search(r"t\d", sql.lower())[0]
                    assert_difference_matches_preview(call, target_name, old_rows, schema.dump_rows())
                    outcomes["cascade" if call.facts["cascades"] else "commit"] += 1
            except AssertionError as error:
                error.add_note("\n".join([f"seed {seed}", *schema.statements, sql, repr(call.preview)]))
                raise
    assert outcomes["commit"] >= 3 and outcomes["cascade" if are_cascades_detected else "mismatch"] >= 2, outcomes
