-- The classic outbox table. An INSERT of aggregate_type, aggregate_id, type and payload is a valid enqueue.
CREATE TABLE {outbox} (
  -- Marking an event as delivered gives it a second entry in the key's index, so its pages keep room for one.
  id uuid PRIMARY KEY WITH (fillfactor = 45) DEFAULT gen_random_uuid(),
  aggregate_type text NOT NULL,
  aggregate_id text NOT NULL,
  type text NOT NULL,
  payload jsonb NOT NULL,
  created_at timestamptz DEFAULT now(),
  processed_at timestamptz
);
