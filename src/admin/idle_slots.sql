-- This database's logical slots that nobody reads: name, WAL kept, whether invalidated, and whether that is serious.
SELECT slot_name::text, pg_size_pretty(kept), lost, lost OR kept > 1 << 30
FROM pg_replication_slots,
LATERAL (SELECT coalesce(pg_current_wal_lsn() - restart_lsn, 0) AS kept, coalesce(wal_status = 'lost', false) AS lost) AS slot
WHERE database = current_database() AND NOT active
ORDER BY kept DESC
