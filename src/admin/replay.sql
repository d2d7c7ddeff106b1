UPDATE {outbox} SET
  processed_at = NULL,
  first_seq = coalesce(first_seq, seq),
  seq = DEFAULT,
  queued_at = now(),
  deliver_at = NULL,
  parked = false,
  retry_at = NULL,
  in_flight = false,
  attempts = 0,
  error_code = NULL,
  error_message = NULL
