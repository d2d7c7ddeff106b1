-- Deletes the letters $1, and records them among the claims, under a queue name that no user can have. The broker may
-- still hand their messages out again: Kafka does while an earlier offset is unfinished.
WITH closed AS (
  DELETE FROM {letters} WHERE seq = ANY($1) RETURNING line, fingerprint
), recorded AS (
  INSERT INTO {inbox} (queue, message_id) SELECT '', encode(fingerprint, 'hex') FROM closed WHERE fingerprint IS NOT NULL
  ON CONFLICT DO NOTHING
)
SELECT line FROM closed
