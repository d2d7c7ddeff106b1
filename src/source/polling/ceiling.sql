-- A number that no ready event in the lanes $1 is above. It does not look under their floors ($2), nor rely on them.
SELECT greatest(0, max(floor), max((
  SELECT seq FROM {outbox} WHERE {ready} AND {lane} = lane AND seq > floor ORDER BY seq DESC LIMIT 1
))), now()
FROM unnest($1, $2) AS lanes (lane, floor)
