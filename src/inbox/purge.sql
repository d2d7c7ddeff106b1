-- Up to $2 expired claims, oldest first and from $1 on. Rows that another purge has locked are left to it.
WITH purged AS (
  DELETE FROM {inbox}
  WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM {inbox}
    WHERE claimed_at >= coalesce($1, '-infinity') AND claimed_at < now() - (SELECT inbox_retention FROM {meta})
    ORDER BY claimed_at LIMIT $2
    FOR UPDATE SKIP LOCKED
  ))
  RETURNING claimed_at
)
SELECT count(*), max(claimed_at) FILTER (WHERE isfinite(claimed_at)) FROM purged
