-- The highest number of any ready event in the lanes $1, above their floors ($2).
SELECT coalesce(max((
  SELECT seq FROM {outbox} WHERE {ready} AND {lane} = lane AND seq > $2[lane + 1] ORDER BY seq DESC LIMIT 1
)), 0), now()
FROM unnest($1) AS lane
