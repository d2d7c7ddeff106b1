SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END
FROM pg_locks
WHERE locktype = 'relation' AND relation = {regclass} AND mode = 'RowExclusiveLock'
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
