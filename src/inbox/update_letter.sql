-- A letter that has left its line does not get back in.
UPDATE {letters}
SET message_id = $1, envelope = $2, line = CASE WHEN line IS NOT NULL THEN $3 END,
  retry_at = CASE WHEN $4 THEN coalesce(now() + $5 * interval '1 ms', 'infinity') END,
  attempts = $6, error_code = $7, error_message = $8
WHERE seq = $9
