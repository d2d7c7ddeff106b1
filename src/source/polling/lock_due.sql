-- Of the lanes $1, those that the first $3 retries due by $2 are in, and the lanes $4; and of them, the ones locked.
WITH wanted AS MATERIALIZED (
  SELECT unnest($4) AS lane
  UNION
  (SELECT {lane} FROM {outbox}
   WHERE {failed} AND retry_at <= coalesce($2, now()) AND {lane} = ANY($1) AND NOT (SELECT paused FROM {meta})
   ORDER BY retry_at LIMIT $3)
)
SELECT
  ARRAY(SELECT lane FROM wanted),
  set_config('pg_outbox_relay.lanes', ARRAY(
    SELECT lane FROM wanted WHERE pg_try_advisory_xact_lock({lock} + lane)
  )::text, true)::int4[],
  paused, retention = interval '0'
FROM {meta}
