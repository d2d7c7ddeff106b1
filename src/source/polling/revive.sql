-- Makes the first event of each waiting line in $1 due, unless it has a time of its own or is dead.
-- The epoch sorts it ahead of retries that keep failing.
UPDATE {outbox} SET retry_at = 'epoch'
WHERE retry_at IS NULL AND id = ANY(ARRAY(
  SELECT (SELECT id FROM {outbox} WHERE {parked} AND {key} = aggregate ORDER BY seq LIMIT 1) FROM unnest($1) AS aggregate
))
