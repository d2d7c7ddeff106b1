-- Up to $2 events in the locked lanes whose next attempt is due by $1.
SELECT {event} FROM {outbox}
WHERE {failed} AND retry_at <= coalesce($1, now())
  AND {lane} = ANY((SELECT nullif(current_setting('pg_outbox_relay.lanes', true), ''))::int4[]) AND NOT (SELECT paused FROM {meta})
ORDER BY retry_at LIMIT $2
