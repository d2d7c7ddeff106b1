SELECT attname::text, format_type(atttypid, NULL), attnotnull, atthasdef OR attidentity <> '',
  EXISTS (
    SELECT FROM pg_index
    WHERE indrelid = attrelid AND indisunique AND indisvalid AND indpred IS NULL AND indnkeyatts = 1 AND indkey[0] = attnum
  )
FROM pg_attribute
WHERE attrelid = {regclass} AND attnum > 0 AND NOT attisdropped
ORDER BY attnum
