INSERT INTO {letters} (message_id, envelope, line, retry_at, attempts, error_code, error_message,
  queue, type, aggregate_type, aggregate_id, body, fingerprint)
VALUES ($1, $2, $3, CASE WHEN $4 THEN coalesce(now() + $5 * interval '1 ms', 'infinity') END, $6, $7, $8,
  $9, $10, $11, $12, $13, $14)
ON CONFLICT (fingerprint) DO NOTHING
