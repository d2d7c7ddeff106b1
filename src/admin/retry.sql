UPDATE {outbox} SET
  retry_at = 'epoch',
  attempts = 0,
  payload = coalesce($2::jsonb, payload),
  body = CASE WHEN $2 IS NULL THEN body ELSE $3 END,
  content_type = CASE WHEN $2 IS NULL THEN content_type ELSE $4 END,
  headers = coalesce($5::jsonb, headers),
  destination = CASE WHEN $6 THEN $7 ELSE destination END
