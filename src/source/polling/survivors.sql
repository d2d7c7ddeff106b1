-- Those of the backends $1 that were running at the times $2, and still are. A crash ends every backend.
SELECT FROM pg_stat_activity JOIN unnest($1, $2) AS known (pid, seen_at) USING (pid) WHERE backend_start <= seen_at
