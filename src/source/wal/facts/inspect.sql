-- The table, the slot $1 and the publication $2, with names made for the table where they are null.
-- A slot's name is unique in the whole cluster, and has only lower-case letters, digits and underscores.
WITH target AS (
  SELECT pg_class.oid, nspname::text, relname::text, relkind, relpersistence,
    'outbox_relay_' || left(regexp_replace(lower(relname), '[^a-z0-9]', '_', 'g'), 24) || '_'
      || left(encode(sha256(convert_to(concat_ws('/', current_database(), nspname, relname), 'UTF8')), 'hex'), 8) AS made_name
  FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = {regclass}
), named AS (
  SELECT *, coalesce($1, made_name) AS slot, coalesce($2, made_name) AS publication FROM target
), lineage AS (
  SELECT oid, relnamespace FROM pg_class
  WHERE oid = ANY (ARRAY(SELECT oid FROM named UNION SELECT relid::oid FROM named, pg_partition_ancestors(named.oid)))
), entries AS (
  -- What puts the table in a publication: an entry for it, for a table that it is a partition of, or for a schema.
  SELECT oid, prpubid AS owner, prrelid = (SELECT oid FROM named) AS direct FROM pg_publication_rel
  WHERE prrelid IN (SELECT oid FROM lineage)
  UNION ALL
  -- By way of pg_depend, since version 14 has no pg_publication_namespace to name.
  SELECT objid, parent.refobjid, false FROM pg_depend AS parent JOIN pg_depend AS member USING (classid, objid)
  WHERE classid = to_regclass('pg_catalog.pg_publication_namespace') AND parent.refclassid = 'pg_publication'::regclass
    AND member.refclassid = 'pg_namespace'::regclass AND member.refobjid IN (SELECT relnamespace FROM lineage)
), types AS (
  SELECT attnum, attname, attgenerated <> '' AS generated, (
    WITH RECURSIVE chain AS (
      SELECT oid, typbasetype FROM pg_type WHERE oid = atttypid
      UNION ALL SELECT base.oid, base.typbasetype FROM chain JOIN pg_type AS base ON base.oid = chain.typbasetype)
    SELECT oid FROM chain WHERE typbasetype = 0) AS base_type
  FROM pg_attribute WHERE attrelid = (SELECT oid FROM named) AND attnum > 0 AND NOT attisdropped
)
SELECT json_build_object(
  'oid', named.oid::int8, 'schema', nspname, 'table', relname, 'slot', slot, 'publication', publication,
  'logged', relkind IN ('r', 'p') AND relpersistence = 'p'
    AND NOT EXISTS (SELECT FROM pg_partition_tree(named.oid) JOIN pg_class AS part ON part.oid = relid WHERE part.relpersistence <> 'p' OR part.relkind = 'f')
    AND (relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = named.oid)),
  'version', current_setting('server_version_num')::int4,
  'walLevel', current_setting('wal_level'),
  'commitTimes', current_setting('track_commit_timestamp')::bool,
  'role', current_user, 'readable', has_table_privilege(named.oid, 'SELECT'), 'rowSecurity', row_security_active(named.oid),
  'anyStandbyCounts', strpos(current_setting('synchronous_standby_names'), '*') > 0,
  'otherPublications', ARRAY(
    SELECT pubname FROM pg_publication AS other
    WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication)
      AND EXISTS (SELECT FROM pg_get_publication_tables(other.pubname::text) WHERE relid = named.oid)),
  'columns', (SELECT json_agg(json_build_array(attname, base_type::int8) ORDER BY attnum) FROM types WHERE NOT generated),
  'generated', ARRAY(SELECT attname FROM types WHERE generated),
  'published', (
    SELECT json_build_object(
      'inserts', pubinsert,
      'viaRoot', pubviaroot OR relkind <> 'p',
      'covers', listing IS NOT NULL, 'columns', listing->'attnames', 'rowFilter', listing->'rowfilter',
      -- A note may have the publication's own oid for any membership but a direct one.
      'memberships', ARRAY(SELECT oid::int8 FROM entries WHERE owner = pg_publication.oid ORDER BY direct DESC, oid)
        || ARRAY(SELECT pg_publication.oid::int8 WHERE puballtables OR EXISTS (SELECT FROM entries WHERE owner = pg_publication.oid AND NOT direct)),
      'owned', pg_has_role(session_user, pubowner, 'USAGE'),
      'comment', coalesce(obj_description(pg_publication.oid, 'pg_publication'), ''))
    FROM pg_publication LEFT JOIN LATERAL (
      SELECT to_json(listed) AS listing FROM pg_publication_tables AS listed
      WHERE listed.pubname = publication AND schemaname = nspname AND tablename = relname LIMIT 1) AS found ON true
    WHERE pubname = publication),
  'held', (
    SELECT json_build_object(
      'usable', plugin IS NOT DISTINCT FROM 'pgoutput' AND database = current_database(),
      'active', active, 'twoPhase', two_phase,
      'confirmed', coalesce(confirmed_flush_lsn - '0/0', 0)::int8,
      'invalid', coalesce(wal_status = 'lost' OR to_json(s)->>'invalidation_reason' IS NOT NULL, false),
      'retainedBytes', (pg_current_wal_lsn() - restart_lsn)::int8,
      'lagBytes', (pg_current_wal_lsn() - confirmed_flush_lsn)::int8)
    FROM pg_replication_slots AS s WHERE slot_name = slot),
  'backfillSlot', left(slot, 54) || '_backfill',
  'backfilling', EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = left(slot, 54) || '_backfill'),
  'making', EXISTS (SELECT FROM pg_replication_slots
                    WHERE slot_name IN (slot, left(slot, 54) || '_backfill') AND active AND confirmed_flush_lsn IS NULL),
  'position', (pg_current_wal_flush_lsn() - '0/0')::int8
)
FROM named
