"""The index of terms, which each database builds in its own way.

On SQLite, a migration that rebuilds approvals_indexentry drops these triggers and must create them again.
"""

from typing import Any

from django.db import migrations

CREATE = {
    "postgresql": [
        "CREATE INDEX approvals_terms ON approvals_indexentry USING gin (terms)",
        # The planner must tell a rare term from a common one.
        "ALTER TABLE approvals_indexentry ALTER COLUMN terms SET STATISTICS 400",
    ],
    "sqlite": [
        """CREATE VIRTUAL TABLE approvals_terms USING fts5(
            terms, content=approvals_indexentry, content_rowid=id, detail=none, columnsize=0,
            tokenize="ascii tokenchars '_'")""",
        """CREATE TRIGGER approvals_terms_add AFTER INSERT ON approvals_indexentry BEGIN
            INSERT INTO approvals_terms (rowid, terms) VALUES (new.id, new.terms); END""",
        """CREATE TRIGGER approvals_terms_remove AFTER DELETE ON approvals_indexentry BEGIN
            INSERT INTO approvals_terms (approvals_terms, rowid, terms) VALUES ('delete', old.id, old.terms); END""",
    ],
}
DROP = {
    "postgresql": ["DROP INDEX approvals_terms"],
    "sqlite": ["DROP TRIGGER approvals_terms_add", "DROP TRIGGER approvals_terms_remove", "DROP TABLE approvals_terms"],
}


def running(statements: dict[str, list[str]]) -> Any:
    def run(apps: Any, editor: Any) -> None:
        for statement in statements[editor.connection.vendor]:
            editor.execute(statement)

    return run


class Migration(migrations.Migration):
    dependencies = [("approvals", "0005_search_index")]
    operations = [migrations.RunPython(running(CREATE), running(DROP))]
