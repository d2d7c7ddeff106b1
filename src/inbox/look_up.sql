-- Those of the lines $1 that have letters, and those of the fingerprints $2 that close_letters.sql has recorded.
-- Mostly it has recorded none, which one look shows for all.
SELECT
  ARRAY(SELECT asked FROM unnest($1) AS asked WHERE (SELECT true FROM {letters} WHERE line = asked ORDER BY seq LIMIT 1)),
  ARRAY(
    SELECT asked FROM unnest($2) AS asked
    WHERE (SELECT true FROM {inbox} WHERE queue = '' ORDER BY message_id LIMIT 1)
      AND (SELECT true FROM {inbox} WHERE queue = '' AND message_id = encode(asked, 'hex'))
  )
