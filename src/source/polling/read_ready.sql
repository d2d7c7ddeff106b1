-- Up to $2 events, shared evenly among the locked lanes, each lane's in order from its floor ($1).
-- The last column says that the event's aggregate has a waiting line.
SELECT {event}, (SELECT true FROM {outbox} WHERE {parked} AND {key} = event.aggregate ORDER BY retry_at, seq LIMIT 1)
FROM unnest(nullif(current_setting('pg_outbox_relay.lanes', true), '')::int4[]) AS lane,
LATERAL (
  SELECT *, {key} AS aggregate FROM {outbox} WHERE {ready} AND {lane} = lane AND seq > $1[lane + 1] ORDER BY seq
  LIMIT $2 / greatest(1, cardinality(nullif(current_setting('pg_outbox_relay.lanes', true), '')::int4[]))
) AS event
-- Asked again after the lock, because pause() relies on that.
WHERE NOT (SELECT paused FROM {meta})
