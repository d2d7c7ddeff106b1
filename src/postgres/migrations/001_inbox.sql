-- The messages that have been handled, for deduplication.
CREATE TABLE IF NOT EXISTS {inbox} (
  queue text COLLATE "C" NOT NULL,
  message_id text COLLATE "C" NOT NULL,
  claimed_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (queue, message_id)
);
CREATE INDEX IF NOT EXISTS {name:inbox_age} ON {inbox} (claimed_at);

-- Messages that have been acknowledged without being handled: dead letters, and those that wait behind them.
CREATE TABLE IF NOT EXISTS {letters} (
  seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  queue text NOT NULL,
  -- For searching. The envelope has the exact values.
  message_id text NOT NULL,
  type text NOT NULL,
  aggregate_type text NOT NULL,
  aggregate_id text NOT NULL,
  -- JSON text, which unlike jsonb can hold any character.
  envelope text NOT NULL,
  body bytea NOT NULL,
  -- Tells a second copy of a message that has an id.
  fingerprint bytea UNIQUE,
  -- The waiting line that it is in: a hash of its queue and aggregate.
  line bigint,
  -- The next attempt; infinity means dead, and null that it waits for those ahead of it.
  retry_at timestamptz,
  attempts integer NOT NULL DEFAULT 0,
  error_code text,
  error_message text,
  stored_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS {name:letters_line} ON {letters} (line, seq) WHERE line IS NOT NULL;
CREATE INDEX IF NOT EXISTS {name:letters_due} ON {letters} (queue, retry_at) WHERE retry_at IS NOT NULL;

-- Redelivered messages whose handler has started and not finished, and how often.
CREATE TABLE IF NOT EXISTS {crashes} (
  fingerprint bytea PRIMARY KEY,
  runs integer NOT NULL DEFAULT 1,
  first_run_at timestamptz NOT NULL DEFAULT now()
);
