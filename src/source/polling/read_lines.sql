-- For each aggregate in $1, the first $2 events behind the head of its waiting line.
SELECT {event}
FROM unnest($1) AS aggregate,
LATERAL (
  SELECT * FROM {outbox} WHERE {parked} AND {key} = aggregate AND retry_at IS NULL ORDER BY retry_at, seq LIMIT $2
) AS event
