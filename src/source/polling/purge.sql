-- Deletes up to $2 events that have outlived the retention (or $3 ms), oldest first and from $1 on, so that a batch
-- does not step over the batches before it. A replay may have made a row pending again since the subquery saw it.
WITH purged AS (
  DELETE FROM {outbox}
  WHERE id = ANY(ARRAY(
    SELECT id FROM {outbox}
    WHERE processed_at >= coalesce($1, '-infinity')
      AND processed_at < now() - coalesce($3 * interval '1 ms', (SELECT retention FROM {meta}))
    ORDER BY processed_at LIMIT $2
  )) AND coalesce(processed_at, 'infinity') < 'infinity'
  RETURNING processed_at
)
SELECT count(*), max(processed_at) FILTER (WHERE isfinite(processed_at)) FROM purged
