-- Dead and retrying events by reason, largest group first, with how many events wait behind each group.
-- It reads up to $1 of either kind, and says so if there were more.
WITH failed AS MATERIALIZED (
  SELECT id, seq, {key} AS key, parked, retry_at = 'infinity' AS dead, error_code, type
  FROM {outbox} WHERE {failed} AND attempts > 0 ORDER BY retry_at DESC LIMIT $1
), waiting AS MATERIALIZED (
  SELECT key, count(*) FROM (SELECT {key} AS key FROM {outbox} WHERE {parked} AND retry_at IS NULL LIMIT $1) AS event GROUP BY key
), reason AS (
  SELECT dead, error_code, type, count(*) AS events, coalesce(sum(waiting.count) FILTER (WHERE parked), 0) AS behind,
    (array_agg(id ORDER BY seq))[1] AS first_id
  FROM failed LEFT JOIN waiting USING (key)
  GROUP BY dead, error_code, type ORDER BY dead DESC, events DESC, type LIMIT 100
)
SELECT coalesce(json_agg(json_build_object(
  'state', CASE WHEN dead THEN 'dead' ELSE 'retrying' END,
  'code', coalesce(error_code, ''),
  'type', left(type, 1000),
  'message', coalesce((SELECT error_message FROM {outbox} WHERE id = first_id), ''),
  'firstId', first_id,
  'events', events,
  'waitingBehind', behind,
  'estimated', (SELECT count(*) FROM failed) = $1 OR (SELECT coalesce(sum(count), 0) FROM waiting) = $1
)), '[]')
FROM reason
