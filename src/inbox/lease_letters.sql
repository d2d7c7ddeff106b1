-- Two consumers can each store a letter with a time in one line, so being first is checked as well.
UPDATE {letters} SET retry_at = now() + $4 * interval '1 ms'
WHERE seq = ANY(ARRAY(
  SELECT seq FROM {letters} AS letter
  WHERE queue = $1 AND retry_at <= now() AND seq <> ALL($2)
    AND seq = coalesce((SELECT seq FROM {letters} WHERE line = letter.line ORDER BY seq LIMIT 1), seq)
  ORDER BY retry_at LIMIT $3
  FOR UPDATE SKIP LOCKED
))
RETURNING seq, attempts, envelope, body
