-- The classic outbox table. An INSERT of aggregate_type, aggregate_id, type and payload is a valid enqueue.
CREATE TABLE {outbox} (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  aggregate_type text NOT NULL,
  aggregate_id text NOT NULL,
  type text NOT NULL,
  payload jsonb NOT NULL,
  created_at timestamptz DEFAULT now(),
  processed_at timestamptz
);
