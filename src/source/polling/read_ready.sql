-- Up to $2 events, shared evenly among the locked lanes, each lane's in order from its floor ($1) and within its cap ($3).
SELECT {event},
  -- Whether the event's aggregate has a waiting line. Mostly nothing is parked, which one look shows for all rows.
  -- That look steps over the index's dead entries, so it is taken only while the index is small.
  CASE WHEN (SELECT pg_relation_size(to_regclass({literal:relay_parked})) > 1 << 18)
    OR (SELECT true FROM {outbox} WHERE {parked} ORDER BY {key}, retry_at, seq LIMIT 1)
  THEN (SELECT true FROM {outbox} WHERE {parked} AND {key} = event.aggregate ORDER BY retry_at, seq LIMIT 1) END,
  -- Marking the event as delivered is cheaper by its place than by its id. A child table has places of its own.
  CASE WHEN tableoid = {regclass} THEN ctid END
FROM unnest(nullif(current_setting('pg_outbox_relay.lanes', true), '')::int4[]) AS lane,
LATERAL (
  SELECT *, tableoid, ctid, {key} AS aggregate FROM {outbox} WHERE {ready} AND {lane} = lane AND seq > $1[lane + 1] ORDER BY seq
  LIMIT least($3[lane + 1], $2 / greatest(1, cardinality(nullif(current_setting('pg_outbox_relay.lanes', true), '')::int4[])))
) AS event
-- Asked again after the lock, because pause() relies on that.
WHERE NOT (SELECT paused FROM {meta})
