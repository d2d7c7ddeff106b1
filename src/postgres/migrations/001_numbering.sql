-- Pending rows go ahead of all new ones, by created_at, and within one transaction by statement.
UPDATE {outbox} AS event SET seq = numbered.seq
FROM (
  SELECT id, -row_number() OVER (ORDER BY created_at DESC NULLS LAST, cmin::text::bigint DESC, ctid DESC) AS seq
  FROM {outbox} WHERE processed_at IS NULL AND seq = -9223372036854775807
) AS numbered
WHERE event.id = numbered.id;
