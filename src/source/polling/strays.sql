-- What changes made by hand can leave behind: whether a ready event lies under its lane's floor ($1), and the
-- aggregates whose waiting line has lost its head. The recursion visits one row of each line.
WITH RECURSIVE head AS (
  (SELECT {key} AS aggregate, retry_at FROM {outbox} WHERE {parked} ORDER BY 1, retry_at, seq LIMIT 1)
  UNION ALL
  SELECT next.* FROM head,
  LATERAL (SELECT {key}, retry_at FROM {outbox} WHERE {parked} AND {key} > head.aggregate ORDER BY 1, retry_at, seq LIMIT 1) AS next
)
SELECT
  EXISTS (
    SELECT FROM unnest($1) WITH ORDINALITY AS floor (place, number),
    LATERAL (SELECT FROM {outbox} WHERE {ready} AND {lane} = number::int4 - 1 AND seq <= place ORDER BY seq LIMIT 1) AS event
  ),
  ARRAY(SELECT aggregate FROM head WHERE retry_at IS NULL LIMIT 10000)
