-- READ COMMITTED, whatever the database's default: a statement that follows a lock must see the last holder's work.
-- READ WRITE fails on a standby, where events could be sent but never marked as delivered.
BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;
SET LOCAL statement_timeout = '10s';
SET LOCAL lock_timeout = 0;
-- These two free the lanes of a relay that is frozen between statements, or in the middle of a result.
SET LOCAL idle_in_transaction_session_timeout = '20s';
SET LOCAL tcp_user_timeout = '20s';
-- A crash of the server may forget that the last events were delivered. They are then sent again.
SET LOCAL synchronous_commit = off;
-- A queue's statistics are always stale. With no scans and no sorts, each query has one plan: the index that
-- matches its ORDER BY.
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SET LOCAL enable_sort = off;
SET LOCAL plan_cache_mode = force_generic_plan;
SET LOCAL jit = off
