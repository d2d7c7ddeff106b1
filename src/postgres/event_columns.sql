-- What rows.rs decodes. Only a payload that is certain to be small comes along: a compressed one may be of any size.
id, seq, {key} AS key, parked, attempts, aggregate_type, aggregate_id, type, headers::text, correlation_id, destination,
CASE WHEN isfinite(created_at) THEN created_at END, content_type,
CASE WHEN octet_length(body) <= 8192 THEN body END,
CASE WHEN body IS NULL AND pg_column_compression(payload) IS NULL AND pg_column_size(payload) <= 8192 THEN payload::text END,
CASE WHEN isfinite(queued_at) THEN queued_at END
