-- A null delay means dead. A row whose attempts have changed since it was read is somebody else's by now.
UPDATE {outbox} AS event
SET parked = verdict.parks,
  in_flight = verdict.code IS NULL,
  attempts = event.attempts + (verdict.code IS NOT NULL)::int4,
  retry_at = coalesce(statement_timestamp() + verdict.delay_ms * interval '1 ms', 'infinity'),
  error_code = coalesce(verdict.code, event.error_code),
  error_message = coalesce(verdict.message, event.error_message)
FROM unnest($1, $2, $3, $4, $5, $6) AS verdict (id, attempts, parks, delay_ms, code, message)
WHERE event.id = ANY($1) AND event.id = verdict.id AND event.attempts = verdict.attempts
