-- The places in ($1, $2) of the messages that have an event which is neither delivered nor durably waiting:
-- one that is ready, or that has a time without having failed, as one in flight has.
SELECT place FROM unnest($1, $2) WITH ORDINALITY AS origin (queue, message_id, place)
WHERE (
  SELECT true FROM {outbox}
  WHERE {caused} AND inbox_queue = origin.queue AND inbox_message_id = origin.message_id
    AND CASE WHEN retry_at IS NULL THEN NOT parked AND deliver_at IS NULL ELSE attempts = 0 END
  ORDER BY seq LIMIT 1
)
