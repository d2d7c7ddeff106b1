-- Two consumers can each store a letter with a time in one line, so being first is checked as well.
-- Consumers of other topics, or of the other broker, may have the same name. $5 are ours, and null means RabbitMQ.
UPDATE {letters} SET retry_at = now() + $4 * interval '1 ms'
WHERE seq = ANY(ARRAY(
  SELECT seq FROM {letters} AS letter,
  -- PostgreSQL reads no field of JSON that has a NUL in it.
  json_to_record(replace(envelope, E'\\u0000', E'\\u0020')::json) AS origin (destination text, position text)
  WHERE queue = $1 AND retry_at <= now() AND seq <> ALL($2)
    AND CASE WHEN $5 IS NULL THEN position IS NULL ELSE position IS NOT NULL AND destination = ANY($5) END
    AND seq = coalesce((SELECT seq FROM {letters} WHERE line = letter.line ORDER BY seq LIMIT 1), seq)
  ORDER BY retry_at LIMIT $3
  FOR UPDATE OF letter SKIP LOCKED
))
RETURNING seq, attempts, envelope, body
