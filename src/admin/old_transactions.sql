-- Who has held back vacuum for over five minutes, for how many minutes, and the statement that ends it.
SELECT who, floor(extract(epoch FROM now() - since) / 60)::int8, remedy
FROM (
  SELECT format('A transaction of %L (pid %s)', coalesce(nullif(application_name, ''), usename), pid), xact_start,
    format('SELECT pg_terminate_backend(%s);', pid)
  FROM pg_stat_activity
  WHERE datname = current_database() AND backend_type = 'client backend' AND coalesce(backend_xmin, backend_xid) IS NOT NULL
  UNION ALL
  SELECT format('The prepared transaction %L', gid), prepared, format('COMMIT PREPARED %1$L; or ROLLBACK PREPARED %1$L;', gid)
  FROM pg_prepared_xacts WHERE database = current_database()
) AS old (who, since, remedy)
WHERE since < now() - interval '5 minutes'
ORDER BY since LIMIT 5
