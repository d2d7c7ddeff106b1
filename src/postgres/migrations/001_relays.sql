-- Each running relay reports here, for status, the doctor and the dashboard. Delivery does not depend on it.
CREATE TABLE IF NOT EXISTS {relays} (
  id uuid PRIMARY KEY,
  started_at timestamptz NOT NULL DEFAULT now(),
  seen_at timestamptz NOT NULL DEFAULT now(),
  report jsonb NOT NULL
);
