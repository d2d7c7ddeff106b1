WITH gone AS (
  DELETE FROM {relays} WHERE id IN (SELECT id FROM {relays} WHERE id <> $1 AND seen_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED)
)
INSERT INTO {relays} (id, report) VALUES ($1, $2::jsonb)
ON CONFLICT (id) DO UPDATE SET seen_at = now(), report = excluded.report
