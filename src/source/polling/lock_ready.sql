-- Of the lanes $1, locks the first $4 that are free and have an event between their floor ($2) and $3.
-- The next statement is already on its way, so it finds them in a setting.
WITH head AS MATERIALIZED (
  SELECT lane, (SELECT seq FROM {outbox} WHERE {ready} AND {lane} = lane AND seq > $2[lane + 1] ORDER BY seq LIMIT 1)
  FROM unnest($1) AS lane
)
SELECT
  ARRAY(SELECT seq FROM head),
  set_config('pg_outbox_relay.lanes', ARRAY(
    SELECT lane FROM head WHERE CASE WHEN seq <= $3 AND NOT paused THEN pg_try_advisory_xact_lock({lock} + lane) END LIMIT $4
  )::text, true)::int4[],
  paused, retention = interval '0',
  -- For continuity.rs.
  pg_backend_pid(), inet_client_port(), now(),
  concat_ws(' ', pg_postmaster_start_time(), pg_relation_filenode({regclass}), pg_relation_filenode(sequence)),
  CASE WHEN has_sequence_privilege(sequence, 'SELECT, USAGE') THEN coalesce(pg_sequence_last_value(sequence), 0) END
FROM {meta}, to_regclass(pg_get_serial_sequence({regclass}::text, 'seq')) AS sequence
