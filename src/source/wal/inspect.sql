-- The table, the slot $1 and the publication $2, with names made for the table where they are null.
-- A slot's name is unique in the whole cluster, and has only lower-case letters, digits and underscores.
WITH target AS (
  SELECT pg_class.oid, nspname::text, relname::text, relkind, relpersistence,
    'outbox_relay_' || left(regexp_replace(lower(relname), '[^a-z0-9]', '_', 'g'), 24) || '_'
      || left(encode(sha256(convert_to(concat_ws('/', current_database(), nspname, relname), 'UTF8')), 'hex'), 8) AS made_name
  FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = {regclass}
), named AS (
  SELECT *, coalesce($1, made_name) AS slot, coalesce($2, made_name) AS publication FROM target
)
SELECT json_build_object(
  'oid', named.oid::int8, 'schema', nspname, 'table', relname, 'slot', slot, 'publication', publication,
  'logged', relkind IN ('r', 'p') AND relpersistence = 'p'
    AND NOT EXISTS (SELECT FROM pg_partition_tree(named.oid) JOIN pg_class AS part ON part.oid = relid WHERE part.relpersistence <> 'p' OR part.relkind = 'f')
    AND (relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = named.oid)),
  'version', current_setting('server_version_num')::int4,
  'walLevel', current_setting('wal_level'),
  'anyStandbyCounts', strpos(current_setting('synchronous_standby_names'), '*') > 0,
  'otherPublications', ARRAY(
    SELECT pubname FROM pg_publication AS other
    WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication)
      AND EXISTS (SELECT FROM pg_get_publication_tables(other.pubname::text) WHERE relid = named.oid)),
  'columns', (SELECT json_agg(json_build_array(attname, atttypid::int8) ORDER BY attnum) FROM pg_attribute
              WHERE attrelid = named.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
  'published', (
    SELECT json_build_object(
      'inserts', pubinsert,
      'viaRoot', pubviaroot OR relkind <> 'p',
      'covers', EXISTS (SELECT FROM pg_get_publication_tables(publication) WHERE relid = named.oid),
      'membership', coalesce((SELECT oid FROM pg_publication_rel WHERE prpubid = pg_publication.oid AND prrelid = named.oid), pg_publication.oid)::int8,
      'owned', pg_has_role(session_user, pubowner, 'USAGE'),
      'comment', coalesce(obj_description(pg_publication.oid, 'pg_publication'), ''))
    FROM pg_publication WHERE pubname = publication),
  'held', (
    SELECT json_build_object(
      'usable', plugin IS NOT DISTINCT FROM 'pgoutput' AND database = current_database(),
      'active', active,
      'confirmed', coalesce(confirmed_flush_lsn - '0/0', 0)::int8,
      'invalid', coalesce(wal_status = 'lost' OR to_json(s)->>'invalidation_reason' IS NOT NULL, false),
      'retainedBytes', (pg_current_wal_lsn() - restart_lsn)::int8,
      'lagBytes', (pg_current_wal_lsn() - confirmed_flush_lsn)::int8)
    FROM pg_replication_slots AS s WHERE slot_name = slot),
  'backfillSlot', left(slot, 54) || '_backfill',
  'backfilling', EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = left(slot, 54) || '_backfill'),
  'position', (pg_current_wal_flush_lsn() - '0/0')::int8
)
FROM named
