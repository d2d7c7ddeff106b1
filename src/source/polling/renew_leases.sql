-- It needs no lane: it only postpones a retry. Rows that a pass is settling are left to that pass.
UPDATE {outbox} SET retry_at = statement_timestamp() + $3 * interval '1 ms'
WHERE id = ANY(ARRAY(
  SELECT event.id FROM {outbox} AS event JOIN unnest($1, $2) AS lease (id, attempts) USING (id, attempts)
  WHERE event.id = ANY($1) AND retry_at < 'infinity'
  FOR UPDATE OF event SKIP LOCKED
))
