-- How many milliseconds until the next retry and the next scheduled event; and the table's settings.
SELECT
  (SELECT greatest(0, extract(epoch FROM greatest(retry_at, 'epoch') - now()) * 1000)::int8 FROM {outbox}
   WHERE {failed} AND retry_at < now() + interval '1 day' ORDER BY retry_at LIMIT 1),
  (SELECT greatest(0, extract(epoch FROM greatest(deliver_at, 'epoch') - now()) * 1000)::int8 FROM {outbox}
   WHERE {scheduled} AND deliver_at < now() + interval '1 day' ORDER BY deliver_at LIMIT 1),
  paused, version, oldest_code
FROM {meta}
