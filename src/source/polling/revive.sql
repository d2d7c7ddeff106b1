-- Makes the first event of each waiting line in $1 due, unless the line has a head: an event with a time, or a dead one.
-- The head need not have the lowest number, since a late commit can join the line behind it.
-- The epoch sorts it ahead of retries that keep failing.
UPDATE {outbox} SET retry_at = 'epoch'
WHERE retry_at IS NULL AND id = ANY(ARRAY(
  SELECT (SELECT id FROM {outbox} WHERE {parked} AND {key} = aggregate ORDER BY retry_at, seq LIMIT 1) FROM unnest($1) AS aggregate
))
