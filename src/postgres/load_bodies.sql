-- The bodies of the events $1, in that order, until they add up to $2 bytes. Recursion is what lets it stop there
-- without printing the rest. A body of more than $3 bytes is measured but not sent.
WITH RECURSIVE loaded (n, total, size, content_type, body, json) AS (
  SELECT 0, 0::int8, 0, NULL::text, NULL::bytea, NULL::text
  UNION ALL
  SELECT n + 1, total + coalesce(event.size, 0), event.size, event.content_type,
    CASE WHEN event.size <= $3 THEN event.body END, CASE WHEN event.size <= $3 THEN event.json END
  FROM loaded
  LEFT JOIN LATERAL (
    SELECT *, coalesce(octet_length(body), octet_length(json)) AS size
    FROM (
      SELECT content_type, body, CASE WHEN body IS NULL THEN payload::text END COLLATE "default" AS json
      FROM {outbox} WHERE id = $1[n + 1] OFFSET 0
    ) AS printed
  ) AS event ON true
  WHERE n < cardinality($1) AND total < $2
)
SELECT size, content_type, body, json FROM loaded WHERE n > 0
