// The best relay that a team writes by hand in Node: large batches, pipelined confirms, and no order.

import { setTimeout as sleep } from 'node:timers/promises';
import { createClassicTable, fillClassicColumns, insertEvent, insertEvents } from '../classic-table.mjs';
import { connectPublisher } from '../harness/plugins.mjs';

/** @import { Contender, Context, Publisher } from '../harness/plugins.mjs' */
/** @typedef {Omit<Publisher, 'publish'>} BatchPublisher */
/** @typedef {(context: Context) => Promise<BatchPublisher>} Connect */

const WORKERS = 2;
const BATCH = 1000;
const POLL_MS = 50;

// The payload is read as text, to save parsing it only to write it out again.
const CLAIM = `
  SELECT id, aggregate_type AS "aggregateType", aggregate_id AS "aggregateId", type, payload::text AS "payloadJson",
         date_part('epoch', created_at) * 1000 AS "createdAtMs"
  FROM outbox WHERE processed_at IS NULL
  ORDER BY created_at LIMIT ${BATCH}
  FOR UPDATE SKIP LOCKED`;

const SETTLE = 'UPDATE outbox SET processed_at = now() WHERE id = ANY($1)';

/** @type {(connect: Connect) => Contender} */
export const handBatched = (connect) => ({
  ordered: false,
  install: createClassicTable,
  fill: fillClassicColumns,
  open: async (context) => ({
    enqueue: insertEvent,
    enqueueMany: insertEvents,
    async startRelay() {
      const stopping = new AbortController();
      const workers = Promise.all(Array.from({ length: WORKERS }, () => work(context, connect, stopping.signal)));
      return () => {
        stopping.abort();
        return workers;
      };
    },
  }),
});

export default handBatched(connectPublisher);

/**
 * @param {Context} context
 * @param {Connect} connect
 * @param {AbortSignal} signal
 */
async function work(context, connect, signal) {
  const [client, publisher] = await Promise.all([context.pool.connect(), connect(context)]);
  while (!signal.aborted) {
    if ((await relayBatch(client, publisher)) < BATCH) await sleep(POLL_MS);
  }
  client.release();
  await publisher.close();
}

/**
 * @param {import('pg').ClientBase} client
 * @param {BatchPublisher} publisher
 */
async function relayBatch(client, publisher) {
  await client.query('BEGIN');
  const { rows } = await client.query(CLAIM);
  if (rows.length > 0) {
    await publisher.publishBatch(rows);
    await client.query(SETTLE, [rows.map((row) => row.id)]);
  }
  await client.query('COMMIT');
  return rows.length;
}
