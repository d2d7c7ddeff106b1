-- The schema that holds the table $1, if it exists, and whether it has our columns and its companion $2.
SELECT
  (SELECT nspname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = to_regclass($1)) AS schema,
  to_regclass($2) IS NOT NULL
    AND (SELECT count(*) = 3 FROM pg_attribute WHERE attrelid = to_regclass($1) AND attname IN ('seq', 'first_seq', 'parked')) AS ours
