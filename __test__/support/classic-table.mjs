// The table that many teams already have, and the SQL of their hand-written loop.

import { emptyDatabase, openOutbox } from './fixture.mjs';

export const CLASSIC_TABLE = `
  CREATE TABLE outbox (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    aggregate_type text NOT NULL,
    aggregate_id text NOT NULL,
    type text NOT NULL,
    payload jsonb NOT NULL,
    created_at timestamptz DEFAULT now(),
    processed_at timestamptz
  );
  CREATE INDEX outbox_unprocessed ON outbox (created_at) WHERE processed_at IS NULL`;

export const oldInsert = (n) => `INSERT INTO outbox (aggregate_type, aggregate_id, type, payload)
  VALUES ('Order', 'a', 'OrderChanged', '{"n":${n}}')`;

/** One turn of the old loop. Resolves to the `n` of each event that it sent. */
export async function runOldLoop(client, limit = 100) {
  const pending = 'SELECT * FROM outbox WHERE processed_at IS NULL ORDER BY created_at LIMIT $1';
  const { rows } = await client.query(pending, [limit]);
  for (const { id } of rows) await client.query('UPDATE outbox SET processed_at = now() WHERE id = $1', [id]);
  return rows.map(({ payload }) => payload.n);
}

export async function classicOutbox(t) {
  const database = await emptyDatabase(t);
  await database.sql(CLASSIC_TABLE);
  return { ...database, ...openOutbox(t, { pool: database.pool }) };
}
