// amqplib and pg, as a careful team would write it: a prepared claim in the handler's transaction, and an outbox that
// is flushed before the acknowledgement. A handler's place is free again at its commit, confirms are pipelined, and
// delivered rows are marked in batches. It keeps no order, and has no retries, time-outs or dead letters.

import { randomUUID } from 'node:crypto';
import amqp from 'amqplib';
import { createClassicTable } from '../classic-table.mjs';

/** @import { ConsumeMessage } from 'amqplib' */
/** @import { Pool } from 'pg' */
/** @import { Receiver, Setup } from '../processes/receiver.mjs' */
/** @typedef {import('../workload.mjs').StoredEvent} Outgoing */

const CLAIM = { name: 'claim', text: 'INSERT INTO inbox (queue, message_id) VALUES ($1, $2) ON CONFLICT DO NOTHING' };
const ENQUEUE = {
  name: 'enqueue',
  text: 'INSERT INTO outbox (id, aggregate_type, aggregate_id, type, payload, cause) VALUES ($1, $2, $3, $4, $5, $6)',
};
const UNSENT = `SELECT id, aggregate_type AS "aggregateType", aggregate_id AS "aggregateId", type, payload
  FROM outbox WHERE cause = $1 AND processed_at IS NULL`;

/** @type {Receiver} */
export default {
  async install(pool) {
    await createClassicTable(pool);
    await pool.query(`
      ALTER TABLE outbox ADD cause text;
      CREATE INDEX ON outbox (cause) WHERE processed_at IS NULL;
      CREATE TABLE inbox (queue text, message_id text, claimed_at timestamptz DEFAULT now(), PRIMARY KEY (queue, message_id));
      CREATE INDEX ON inbox (claimed_at)`);
  },

  async start(setup) {
    const { pool, url, queue, replyQueue, concurrency, prefetch } = setup;
    const [receiving, publishing] = await Promise.all([0, 1].map(() => amqp.connect(url, { noDelay: true })));
    const [channel, confirming] = await Promise.all([receiving.createChannel(), publishing.createConfirmChannel()]);
    const markDelivered = batchMarker(pool);
    /** @type {ConsumeMessage[]} */
    const waiting = [];
    const unfinished = new Set();
    let [running, stopping] = [0, false];

    /** @param {Outgoing} event */
    function publish({ id, type, aggregateType, aggregateId, payload }) {
      const headers = { aggregate_type: aggregateType, aggregate_id: aggregateId };
      const properties = { messageId: id, type, headers, contentType: 'application/json', persistent: true };
      const options = { ...properties, mandatory: true, timestamp: Math.floor(Date.now() / 1000) };
      const body = Buffer.from(JSON.stringify(payload));
      return new Promise((resolve, reject) => {
        confirming.sendToQueue(replyQueue, body, options, (error) => (error ? reject(error) : resolve(id)));
      });
    }

    /** @param {ConsumeMessage} delivery */
    async function seeThrough(delivery) {
      const events = await handleOnce(setup, delivery);
      running -= 1;
      startWaiting();
      if (events.length > 0) await markDelivered(await Promise.all(events.map(publish)));
      channel.ack(delivery);
    }

    function startWaiting() {
      while (!stopping && running < concurrency && waiting.length > 0) {
        running += 1;
        const work = seeThrough(/** @type {ConsumeMessage} */ (waiting.shift())).finally(() => unfinished.delete(work));
        unfinished.add(work);
      }
    }

    await channel.prefetch(prefetch);
    await channel.consume(queue, (delivery) => {
      if (delivery) waiting.push(delivery);
      startWaiting();
    });
    return async () => {
      stopping = true;
      await Promise.all(unfinished);
      await channel.close();
      await Promise.all([receiving.close(), publishing.close()]);
    };
  },
};

/**
 * @param {Setup} setup
 * @param {ConsumeMessage} delivery
 * @returns {Promise<Outgoing[]>} The events that are still to be sent.
 */
async function handleOnce({ pool, queue, handler }, { properties, content }) {
  const { messageId: id, headers } = properties;
  const client = await pool.connect();
  /** @type {Outgoing[]} */
  const events = [];
  /** @param {import('../workload.mjs').Event} event */
  function enqueue(event) {
    const { aggregateType, aggregateId, type, payload } = event;
    const eventId = randomUUID();
    events.push({ ...event, id: eventId });
    return client.query({
      ...ENQUEUE,
      values: [eventId, aggregateType, aggregateId, type, JSON.stringify(payload), id],
    });
  }

  try {
    await client.query('BEGIN');
    if ((await client.query({ ...CLAIM, values: [queue, id] })).rowCount === 1) {
      const message = { id, aggregateId: headers?.aggregate_id, payload: JSON.parse(content.toString()) };
      await handler(message, { client, enqueue });
    } else {
      events.push(...(await client.query(UNSENT, [id])).rows);
    }
    await client.query('COMMIT');
    return events;
  } catch (error) {
    await client.query('ROLLBACK');
    throw error;
  } finally {
    client.release();
  }
}

/**
 * Ids that come while one UPDATE runs share the next.
 * @param {Pool} pool
 * @returns {(ids: string[]) => Promise<unknown>}
 */
function batchMarker(pool) {
  /** @type {string[]} */
  let gathered = [];
  /** @type {Promise<unknown>} */
  let last = Promise.resolve();
  function update() {
    const ids = gathered;
    gathered = [];
    return pool.query('UPDATE outbox SET processed_at = now() WHERE id = ANY($1)', [ids]);
  }
  return (ids) => {
    if (gathered.length === 0) last = last.then(update);
    gathered.push(...ids);
    return last;
  };
}
