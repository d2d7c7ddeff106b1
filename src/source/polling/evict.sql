-- Ends the session of a relay that has held a lane for far longer than a pass can take. The time-outs that it set
-- for itself do not fire when it is frozen half-way through a message, on a Unix socket or behind a proxy.
SELECT pg_terminate_backend(pid)
FROM pg_stat_activity
WHERE datname = current_database() AND usename = session_user AND xact_start < now() - interval '22 s'
  AND pid IN (
    SELECT pid FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND objsubid = 2 AND classid = {regclass} AND objid::int8 - {lock_base} = ANY($1)
  )
