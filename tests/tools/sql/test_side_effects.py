"""Tests that a preview reports every table that a statement writes, and that any other change is rolled back."""

import pytest

from tests.tools.sql import shop_database as shop_fixtures
from tools import ToolError
from tools.sql.side_effects import SideEffects

shop_database = shop_fixtures.shop_database
sqlite_database, postgres_database = shop_fixtures.sqlite_database, shop_fixtures.postgres_database

LOGGING_FUNCTION_SQL = "CREATE FUNCTION note() RETURNS int AS 'INSERT INTO log VALUES (1) RETURNING 1' LANGUAGE sql;"


def test_sqlite_cascade_is_counted_with_parent_collation(sqlite_database):
    sqlite_database.execute_script(f"""
        CREATE TABLE parents (code text COLLATE NOCASE PRIMARY KEY);
        CREATE TABLE children (parent text REFERENCES parents ON DELETE CASCADE);
        INSERT INTO parents VALUES ('abc'); INSERT INTO children VALUES {", ".join(["('ABC')"] * 40)};
    """)
    call = sqlite_database.prepare_statement_call("DELETE FROM parents WHERE code = 'abc'", max_rows=1)
    assert call.warnings == "Cascade: 40 rows of children will also be deleted."
    assert call.execute_statement() == {"rows_changed": 1, "changed_by_triggers_and_cascades": 40}


def test_cascade_from_generated_column_is_reported(shop_database):
    shop_database.execute_script("""
        CREATE TABLE parents (id int, n int, note text, twice int GENERATED ALWAYS AS (n * 2) STORED UNIQUE);
        CREATE TABLE children (twice int REFERENCES parents (twice) ON UPDATE SET NULL);
        INSERT INTO parents (id, n) VALUES (1, 1);
        WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 5000)
        INSERT INTO children SELECT 2 FROM s;
    """)
    assert shop_database.prepare_statement_call("UPDATE parents SET note = 'a' WHERE id = 1").warnings == ""
    call = shop_database.prepare_statement_call("UPDATE parents SET n = 2 WHERE id = 1", max_rows=10_000)
    assert call.warnings == "Cascade: up to 5,000 rows of children will also have twice set to NULL."
    assert (call.facts["cascades"], call.facts["tables"]) == (True, ["children", "parents"])
    assert call.execute_statement()["changed_by_triggers_and_cascades"] == 5000


def test_cascade_to_rows_hidden_by_row_level_security_is_reported(postgres_database, monkeypatch):
    postgres_database.execute_script("""
        CREATE TABLE hidden (customer int REFERENCES customers ON DELETE CASCADE);
        INSERT INTO hidden SELECT 3 FROM generate_series(1, 30); ALTER TABLE hidden ENABLE ROW LEVEL SECURITY;
    """)
    monkeypatch.setenv("SAYSO_SQL_SHOP", postgres_database.create_restricted_role())
    call = postgres_database.prepare_statement_call("DELETE FROM customers WHERE id = 3", max_rows=29)
    assert call.warnings == "Cascade: any related rows of hidden will also be deleted."
    with pytest.raises(ToolError, match=r"more than `max_rows` \(29\)"):
        call.execute_statement()
    assert postgres_database.fetch_rows("SELECT count(*) FROM hidden") == [(30,)]


def test_table_name_is_canonical_in_every_spelling(shop_database):
    spellings = (
        ["ONLY (lines)", "ONLY (shop.lines) AS l", "lines *", "postgres.shop.LINES"]
        if shop_database.is_postgres
        else ["'lines'", "'main'.'LINES'", "[Lines] AS l", "`lines`"]
    )
    for spelling in spellings:
        for action, sql in [("delete", f"DELETE FROM {spelling}"), ("update", f"UPDATE {spelling} SET order_id = 2")]:
            facts = shop_database.prepare_statement_call(f"{sql} WHERE id = 1").facts
            assert (facts["tables"], facts["actions"], facts["predicted"]) == (["lines"], [action], True), sql


def test_facts_include_cascades_that_have_rows(shop_database):
    for customer_id, expected_facts in [
        (1, (["customers", "lines", "orders"], ["delete", "update"])),
        (3, (["customers"], ["delete"])),
    ]:
        facts = shop_database.prepare_statement_call("DELETE FROM customers WHERE id = ?", [customer_id]).facts
        assert (facts["tables"], facts["actions"]) == expected_facts


def test_postgres_facts_include_tables_behind_views_rules_and_inheritance(postgres_database):
    postgres_database.execute_script("""
        CREATE TABLE payments (id int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF payments DEFAULT;
        CREATE VIEW recent AS SELECT * FROM payments;
        CREATE TABLE inbox (id int); CREATE RULE r AS ON INSERT TO inbox DO INSTEAD DELETE FROM payments;
        CREATE TABLE old_log () INHERITS (log); INSERT INTO old_log VALUES ('a'); INSERT INTO payments VALUES (1), (2);
    """)
    for sql, expected_tables, expected_row_count in [
        ("DELETE FROM recent WHERE id = 1", ["payments", "recent"], 1),
        ("DELETE FROM rest WHERE id = 9", ["payments", "rest"], 0),
        ("DELETE FROM payments WHERE id = 9", ["payments"], 0),
        ("INSERT INTO inbox VALUES (1)", ["inbox", "payments"], 1),
        ("DELETE FROM ONLY log", ["log"], 0),
        ("DELETE FROM log", ["log", "old_log"], 1),
    ]:
        call = postgres_database.prepare_statement_call(sql)
        assert (call.facts["tables"], call.facts["actions"]) == (expected_tables, ["delete"])
        assert call.execute_statement() == {"rows_changed": expected_row_count}


def test_sqlite_facts_include_writes_of_triggers_views_and_replace(sqlite_database):
    sqlite_database.execute_script("""
        CREATE VIRTUAL TABLE notes USING fts5(body); CREATE VIEW entries AS SELECT * FROM log;
        CREATE TRIGGER forward INSTEAD OF INSERT ON entries BEGIN INSERT INTO log VALUES (new.note); END;
        CREATE TRIGGER watch AFTER UPDATE OF status ON orders BEGIN INSERT INTO notes VALUES (new.status); END;
        CREATE TABLE tags (name text UNIQUE ON /* comment */ CONFLICT REPLACE);
    """)
    for sql, expected_tables, expected_actions in [
        ("INSERT INTO entries VALUES ('a')", ["entries", "log"], ["insert"]),
        ("INSERT INTO notes VALUES ('a')", ["notes"], ["insert"]),
        ("UPDATE orders SET status = 'void' WHERE id = 1", ["notes", "orders"], ["insert", "update"]),
        ("UPDATE orders SET total = 1 WHERE id = 1", ["orders"], ["update"]),
        ("INSERT INTO tags VALUES ('a')", ["tags"], ["delete", "insert"]),
        ("UPDATE customers SET rowid = 7 WHERE id = 2", ["customers", "orders"], ["update"]),
        ("REPLACE INTO customers VALUES (1, 'a')", ["customers", "lines", "orders"], ["delete", "insert", "update"]),
    ]:
        call = sqlite_database.prepare_statement_call(sql)
        assert (call.facts["tables"], call.facts["actions"]) == (expected_tables, expected_actions)
        assert call.execute_statement()["rows_changed"]


def test_rows_reached_through_several_keys_are_counted_once_each(shop_database):
    shop_database.execute_script("""
        CREATE TABLE transfers (
            payer int REFERENCES customers ON DELETE CASCADE, payee int REFERENCES customers ON DELETE CASCADE,
            witness int REFERENCES customers ON DELETE SET NULL
        );
        INSERT INTO transfers VALUES (3, 1, 3), (1, 3, 1), (3, 3, 1), (1, 1, 3);
    """)
    call = shop_database.prepare_statement_call("DELETE FROM customers WHERE id = 3", max_rows=1)
    assert "3 rows of transfers will also be deleted" in call.warnings
    assert "Cascade: 1 row of transfers will also have witness set to NULL" in call.warnings
    call.execute_statement()
    assert shop_database.fetch_rows("SELECT * FROM transfers") == [(1, 1, None)]


def test_cascade_beyond_cycle_is_reported(shop_database):
    shop_database.execute_script("""
        CREATE TABLE tree (id integer PRIMARY KEY, up integer REFERENCES tree ON DELETE CASCADE);
        CREATE TABLE leaves (node integer REFERENCES tree ON DELETE CASCADE);
        INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, 3); INSERT INTO leaves VALUES (4);
    """)
    call = shop_database.prepare_statement_call("DELETE FROM tree WHERE id = 1")
    assert "any related rows of leaves" in call.warnings
    assert call.execute_statement()["changed_by_triggers_and_cascades"] == 4


def test_assigning_unchanged_key_has_no_cascade(shop_database):
    call = shop_database.prepare_statement_call("UPDATE customers SET id = 1, name = 'a' WHERE id = 1")
    assert (call.warnings, call.execute_statement()) == ("", {"rows_changed": 1})


def test_undetected_cascade_is_rolled_back_whatever_max_rows(shop_database, monkeypatch):
    monkeypatch.setattr(SideEffects, "_add_cascade", lambda *arguments: None)
    if not shop_database.is_postgres:
        # The warning of a SQLite trigger covers only the tables that it writes.
        shop_database.create_trigger("AFTER DELETE ON customers", "INSERT INTO log VALUES ('deleted')")
    initial_tables = shop_database.dump_tables()
    for condition in ["id = 1", "random() IS NOT NULL"]:
        call = shop_database.prepare_statement_call(f"DELETE FROM customers WHERE {condition}", max_rows=10_000_000)
        with pytest.raises(ToolError, match=r"more rows in \w+\.(orders|lines) than the preview showed"):
            call.execute_statement()
    assert shop_database.dump_tables() == initial_tables


def test_write_by_function_is_reported_or_rolled_back(postgres_database):
    postgres_database.execute_script(f"""{LOGGING_FUNCTION_SQL}
        CREATE TABLE checked (n int CHECK (note() = 1)); CREATE TABLE numbered (n int DEFAULT note());
    """)
    with pytest.raises(ToolError, match=r"inserts more rows in shop\.log"):
        postgres_database.prepare_statement_call("INSERT INTO checked VALUES (1)", max_rows=10_000).execute_statement()
    call = postgres_database.prepare_statement_call("INSERT INTO numbered DEFAULT VALUES")
    assert "function note() may run" in call.warnings and call.facts["triggers"]
    call.execute_statement()
    assert postgres_database.fetch_rows("SELECT * FROM log") == [("1",)]


def test_truncate_by_trigger_is_rolled_back(postgres_database):
    postgres_database.create_trigger("AFTER INSERT ON log", "TRUNCATE lines")
    initial_tables = postgres_database.dump_tables()
    with pytest.raises(ToolError, match="truncates"):
        postgres_database.prepare_statement_call("INSERT INTO log VALUES ('a')").execute_statement()
    assert postgres_database.dump_tables() == initial_tables


def test_select_into_is_rejected(postgres_database):
    with pytest.raises(ToolError, match="does not change a schema"):
        postgres_database.prepare_statement_call("WITH d AS (DELETE FROM lines RETURNING id) SELECT * INTO c FROM d")


def test_row_that_moves_between_partitions_counts_as_one_update(postgres_database):
    postgres_database.execute_script("""
        CREATE TABLE events (id int, note text) PARTITION BY LIST (id);
        CREATE TABLE first PARTITION OF events (PRIMARY KEY (id)) FOR VALUES IN (1);
        CREATE TABLE rest PARTITION OF events DEFAULT; INSERT INTO events VALUES (1), (2), (3);
    """)
    call = postgres_database.prepare_statement_call("UPDATE events SET id = 4 - id WHERE id > 0", max_rows=1)
    assert (call.warnings, call.execute_statement()) == ("", {"rows_changed": 3})
    postgres_database.execute_script(
        "CREATE TABLE marks (id int REFERENCES first ON DELETE CASCADE); INSERT INTO marks VALUES (1)"
    )
    call = postgres_database.prepare_statement_call("UPDATE events SET id = 5 WHERE id = 1")
    assert "rows of marks will also be deleted" in call.warnings
    assert call.execute_statement() == {"rows_changed": 1, "changed_by_triggers_and_cascades": 1}


def test_postgres_facts_include_unquoted_table_names(postgres_database):
    postgres_database.execute_script("""
        CREATE TABLE "user" (id int PRIMARY KEY); CREATE TABLE "Payment" (id int REFERENCES "user" ON DELETE CASCADE);
        INSERT INTO "user" VALUES (1); INSERT INTO "Payment" VALUES (1);
    """)
    facts = postgres_database.prepare_statement_call('DELETE FROM "user" WHERE id = 1').facts
    assert facts["tables"] == ['"Payment"', '"user"', "Payment", "user"]
