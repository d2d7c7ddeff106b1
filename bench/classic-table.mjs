// The outbox table that teams write by hand, and the statements that they write to it with.

/** @import { ClientBase, Pool } from 'pg' */
/** @import { Event, StoredEvent } from './workload.mjs' */

/** @param {Pool} pool */
export const createClassicTable = (pool) =>
  pool.query(`
    CREATE TABLE outbox (
      id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
      aggregate_type text NOT NULL,
      aggregate_id text NOT NULL,
      type text NOT NULL,
      payload jsonb NOT NULL,
      created_at timestamptz NOT NULL DEFAULT now(),
      processed_at timestamptz
    );
    CREATE INDEX ON outbox (created_at) WHERE processed_at IS NULL`);

/**
 * @param {ClientBase} client
 * @param {Event} event
 */
export const insertEvent = (client, event) =>
  client.query(
    'INSERT INTO outbox (aggregate_type, aggregate_id, type, payload) VALUES ($1, $2, $3, $4)',
    toRow(event),
  );

/**
 * @param {ClientBase} client
 * @param {Event[]} events
 */
export function insertEvents(client, events) {
  const rows = events.map((_, row) => `($${row * 4 + 1}, $${row * 4 + 2}, $${row * 4 + 3}, $${row * 4 + 4})`);
  return client.query(
    `INSERT INTO outbox (aggregate_type, aggregate_id, type, payload) VALUES ${rows.join(', ')}`,
    events.flatMap(toRow),
  );
}

/**
 * @param {Pool} pool
 * @param {StoredEvent[]} events
 */
export const fillClassicColumns = (pool, events) =>
  pool.query(
    `INSERT INTO outbox (id, aggregate_type, aggregate_id, type, payload)
     SELECT * FROM json_to_recordset($1)
       AS event (id uuid, "aggregateType" text, "aggregateId" text, type text, payload jsonb)`,
    [JSON.stringify(events)],
  );

/** @param {Event} event */
const toRow = ({ aggregateType, aggregateId, type, payload }) => [
  aggregateType,
  aggregateId,
  type,
  JSON.stringify(payload),
];
