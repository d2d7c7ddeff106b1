-- For each aggregate in $1, the next $3 events of its waiting line after its head ($2).
SELECT {event}
FROM unnest($1, $2) AS head (aggregate, place),
LATERAL (SELECT * FROM {outbox} WHERE {parked} AND {key} = head.aggregate AND seq > head.place ORDER BY seq LIMIT $3) AS event
