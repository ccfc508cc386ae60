"""The queries that `PostgresSession` runs against the system catalogs."""

SESSION_SETTINGS_QUERY = """
SELECT current_setting('is_superuser') = 'on',
    set_config('statement_timeout', $1, true), set_config('idle_in_transaction_session_timeout', $1, true),
    set_config('lock_timeout', $2, true), set_config('standard_conforming_strings', 'on', true),
    set_config('DateStyle', 'ISO', true), set_config('extra_float_digits', '1', true),
    -- "$user" in the path would come to mean another schema under another role.
    set_config('search_path', array_to_string(ARRAY(SELECT quote_ident(unnest(current_schemas(false)))), ','), true)
"""

# A function with side effects must be declared VOLATILE. The functions matched by name execute SQL passed as text.
# $2 contains the names that follow a dot, because `(x).f` is equivalent to `f(x)`.
SIDE_EFFECT_FUNCTIONS_QUERY = """
SELECT p.proname, bool_or(l.lanname IN ('c', 'internal') OR p.pronamespace = 'pg_catalog'::regnamespace)
FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
WHERE (p.proname = ANY($1::name[]) OR p.proname = ANY($2::name[]) AND 1 BETWEEN pronargs - pronargdefaults AND pronargs)
    AND (p.provolatile = 'v' OR p.proname ~ '_to_xml|^crosstab|^connectby$|^xpath_table$')
    AND p.prorettype NOT IN ('trigger'::regtype, 'tsm_handler'::regtype)
GROUP BY 1 ORDER BY 1
"""

CHANGE_COUNTS_QUERY = """
SELECT n.nspname, c.relname, action, row_count
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (VALUES
    ('insert', pg_stat_get_xact_tuples_inserted(c.oid)), ('update', pg_stat_get_xact_tuples_updated(c.oid)),
    ('delete', pg_stat_get_xact_tuples_deleted(c.oid))) counts(action, row_count)
WHERE c.relkind = 'r' AND row_count > 0
"""

# TRUNCATE and DROP remove rows without counting them, but they replace or remove the table's file.
TABLE_FILES_QUERY = """
SELECT current_setting('track_counts')::bool, md5(string_agg(relfilenode::text, ',' ORDER BY oid))
FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't'
"""

# The relations that this transaction has locked for writing, which planning a statement does too.
WRITE_LOCKS_QUERY = """
SELECT c.oid::regclass::text, c.relkind = 'f', c.relispartition, EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid)
FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND l.mode = 'RowExclusiveLock' AND c.relkind IN ('r', 'p', 'v', 'f') ORDER BY 1
"""

SCHEMA_QUERY = """
SELECT c.oid::regclass::text, concat(
    CASE WHEN c.relkind IN ('v', 'm') THEN 'VIEW ' ELSE 'TABLE ' END, c.oid::regclass, ' (',
    ' -- ' || obj_description(c.oid, 'pg_class'),
    (SELECT string_agg(concat(
        E'\\n  ', quote_ident(attname), ' ', format_type(atttypid, atttypmod),
        CASE WHEN attnotnull THEN ' NOT NULL' END,
        CASE WHEN attidentity <> '' THEN ' GENERATED AS IDENTITY' END,
        CASE WHEN attgenerated <> '' THEN ' GENERATED AS ' ELSE ' DEFAULT ' END || pg_get_expr(adbin, adrelid),
        (SELECT ' -- one of ' || string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
         FROM pg_enum WHERE enumtypid = atttypid),
        ' -- ' || col_description(c.oid, attnum)), '' ORDER BY attnum)
     FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
    (SELECT string_agg(E'\\n  ' || pg_get_constraintdef(oid), '' ORDER BY contype DESC, conname)
     FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'u', 'f', 'c', 'x')),
    E'\\n)')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND n.nspname !~ '^(pg_|information_schema$)'
    AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT, INSERT, UPDATE')
ORDER BY 1
"""

TABLE_QUERY = """
SELECT c.oid::int8, c.oid::regclass::text, format('%I.%I', n.nspname, c.relname), c.relkind = 'p', CASE
    WHEN c.relkind NOT IN ('r', 'p') THEN 'is not a plain table'
    WHEN row_security_active(c.oid) THEN 'has row-level security'
    WHEN NOT has_table_privilege(c.oid, 'SELECT') THEN 'may not be read' END,
    coalesce(pg_partition_root(c.oid)::oid, c.oid)::int8
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = $2
"""

ANCESTOR_NAMES_QUERY = """
WITH RECURSIVE lineage(id) AS (SELECT $1::oid UNION SELECT inhparent FROM pg_inherits JOIN lineage ON inhrelid = id)
SELECT id::regclass::text FROM lineage WHERE id <> $1::oid
"""

COLUMNS_QUERY = """
SELECT attname, format_type(atttypid, atttypmod), coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)),
    attgenerated <> '', attidentity <> '',
    (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p')
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""

# A write to a table also affects its partitions and child tables, which have their own triggers and foreign keys.
DESCENDANT_TABLES_CTE = """
WITH RECURSIVE family(id) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)
"""

FAMILY_QUERY = f"""{DESCENDANT_TABLES_CTE}
SELECT n.nspname, c.relname, pg_get_partkeydef(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY(ARRAY(TABLE family))
"""

# PostgreSQL 14 marks a partition's copy of a user's trigger as internal.
TRIGGERS_QUERY = f"""{DESCENDANT_TABLES_CTE}
SELECT DISTINCT tgname, event, tgtype & 2 > 0, tgtype & 1 > 0
FROM pg_trigger JOIN (VALUES (4, 'insert'), (8, 'delete'), (16, 'update')) e(bit, event) ON tgtype & e.bit > 0
WHERE tgrelid = ANY(ARRAY(TABLE family)) AND (NOT tgisinternal OR tgconstraint = 0) AND tgenabled IN ('O', 'A')
ORDER BY 1, 2, 3, 4
"""

# A key compares with its own operators, and with the parent's collation if that is nondeterministic.
# `confdelsetcols` is read through JSON, because PostgreSQL 14 lacks it.
FOREIGN_KEYS_QUERY = f"""{DESCENDANT_TABLES_CTE}
SELECT child.object_names[1], child.object_names[2], parent.object_names[1], parent.object_names[2],
    confdeltype, confupdtype, pairs.*
FROM pg_constraint c, pg_identify_object_as_address('pg_class'::regclass, conrelid, 0) child,
    pg_identify_object_as_address('pg_class'::regclass, confrelid, 0) parent, LATERAL (
    SELECT json_agg(ca.attname ORDER BY position), json_agg(pa.attname ORDER BY position),
        json_agg(ca.attname ORDER BY position) FILTER (WHERE to_jsonb(c) -> 'confdelsetcols' @> to_jsonb(ca.attnum)),
        string_agg(format(
            'sayso_parent.%I OPERATOR(%s.%s) sayso_child.%I %s', pa.attname, o.oprnamespace::regnamespace, o.oprname,
            ca.attname, 'COLLATE ' || nullif(
                CASE WHEN NOT collisdeterministic THEN pa.attcollation ELSE ca.attcollation END, 0)::regcollation
        ), ' AND ' ORDER BY position)
    FROM unnest(conkey, confkey, conpfeqop) WITH ORDINALITY k(child_number, parent_number, operator_id, position)
    JOIN pg_attribute ca ON (ca.attrelid, ca.attnum) = (conrelid, child_number)
    JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (confrelid, parent_number)
    JOIN pg_operator o ON o.oid = operator_id LEFT JOIN pg_collation l ON l.oid = pa.attcollation) pairs
WHERE contype = 'f' AND confrelid = ANY(ARRAY(TABLE family))
    AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = c.conparentid AND p.confrelid IN (TABLE family))
ORDER BY 2, 1, conname
"""
