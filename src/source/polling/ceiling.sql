SELECT coalesce(max((SELECT seq FROM {outbox} WHERE {ready} AND {lane} = lane ORDER BY seq DESC LIMIT 1)), 0), now()
FROM unnest($1) AS lane
