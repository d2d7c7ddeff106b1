BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = '300s';
SET LOCAL lock_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = '300s';
SET LOCAL jit = off;
-- The connection may have served the queue before.
SET LOCAL synchronous_commit TO DEFAULT;
SET LOCAL enable_seqscan TO DEFAULT;
SET LOCAL enable_bitmapscan TO DEFAULT;
SET LOCAL enable_sort TO DEFAULT;
SET LOCAL plan_cache_mode = auto
