// The user's process on the receiving side: one of `consumers/`, or writers whose events a consumer or a relay sends.

import { createRequire } from 'node:module';
import pg from 'pg';
import { nowMs } from '../harness/clock.mjs';
import { eventMaker } from '../workload.mjs';

/** @import { Settings } from '../harness/options.mjs' */
/** @import { Event } from '../workload.mjs' */

/**
 * @typedef {object} Receiver
 * @property {(pool: pg.Pool) => Promise<unknown>} install Creates its tables in an empty database.
 * @property {(setup: Setup) => Promise<() => Promise<unknown>>} start Resolves to the function that stops it, which
 *   waits until the running handlers' events are confirmed and their messages acknowledged.
 *
 * @typedef {{ databaseUrl: string, url: string, queue: string, replyQueue: string }} Addresses
 * @typedef {{ client: pg.ClientBase, enqueue(event: Event): Promise<unknown> }} Transaction
 * @typedef {(message: { id: string, aggregateId: string, payload: any }, transaction: Transaction) =>
 *   Promise<void>} Handler
 * @typedef {Addresses & { pool: pg.Pool, concurrency: number, prefetch: number, handler: Handler }} Setup
 */

export const PREFETCH = 250;
const SPARE_CONNECTIONS = 4;
const WARM_UP_MS = 1000;
const EFFECT = 'INSERT INTO effects (id, n) VALUES ($1, $2)';

/**
 * @param {string} name
 * @returns {Promise<Receiver>}
 */
export const loadReceiver = async (name) => (await import(`../consumers/${name}.mjs`)).default;

/**
 * @param {Addresses} addresses
 * @param {Settings} settings
 */
const openPool = ({ databaseUrl }, { writers }) =>
  new pg.Pool({ connectionString: databaseUrl, max: writers + SPARE_CONNECTIONS });

/**
 * Times it from its first handler call until it has stopped, so that work that it puts off is counted too.
 * @param {string} name
 * @param {boolean} emits
 * @param {Addresses} addresses
 * @param {Settings} settings
 */
export async function consume(name, emits, addresses, settings) {
  const receiver = await loadReceiver(name);
  let [handled, startMs, cpuAtStart] = [0, 0, process.cpuUsage()];
  let finish = () => {};
  const finished = new Promise((resolve) => {
    finish = () => resolve(undefined);
  });

  /** @type {Handler} */
  async function handler({ id, aggregateId, payload }, { client, enqueue }) {
    if (handled === 0) {
      [startMs, cpuAtStart] = [nowMs(), process.cpuUsage()];
      setTimeout(finish, settings.capSeconds * 1000);
    }
    if (++handled === settings.backlog) finish();
    await client.query(EFFECT, [id, payload.n]);
    if (emits) await enqueue({ aggregateType: 'Payment', aggregateId, type: 'PaymentTaken', payload });
  }

  const pool = openPool(addresses, settings);
  const stop = await receiver.start({ ...addresses, pool, concurrency: settings.writers, prefetch: PREFETCH, handler });
  await finished;
  await stop();
  const { user, system } = process.cpuUsage(cpuAtStart);
  return { handled, perSecond: (handled * 1000) / (nowMs() - startMs), cpuUs: (user + system) / handled };
}

/**
 * Starts the consumer that sends the sessions' events.
 * @param {Addresses} addresses
 * @param {Settings} settings
 */
export async function serveSessions(addresses, settings) {
  const pool = openPool(addresses, settings);
  await (await loadReceiver('ours')).start({
    ...addresses,
    pool,
    concurrency: 1,
    prefetch: PREFETCH,
    async handler() {},
  });
}

/**
 * Keeps all writers busy, with one row and one event a transaction.
 * @param {'session' | 'transaction'} way
 * @param {Addresses} addresses
 * @param {Settings} settings
 */
export async function write(way, addresses, settings) {
  /** @type {typeof import('../../index.js')} */
  const { createOutbox } = createRequire(import.meta.url)('../..');
  const { url, queue, replyQueue } = addresses;
  const outbox = createOutbox({ pool: openPool(addresses, settings) });
  const session = way === 'session' ? outbox.session({ via: { type: 'rabbitmq', url, queue } }) : undefined;
  if (!session) await outbox.relay({ sink: { type: 'rabbitmq', url, exchange: '', routingKey: replyQueue } }).start();

  const make = eventMaker(settings);
  let total = 0;
  /** @param {Transaction} transaction */
  async function work({ client, enqueue }) {
    const n = total++;
    await client.query(EFFECT, [String(n), n]);
    await enqueue(make(n));
  }
  /** @param {number} durationMs */
  async function flatOut(durationMs) {
    const [startMs, before] = [nowMs(), total];
    const writer = async () => {
      while (nowMs() - startMs < durationMs) await (session ? session.run(work) : outbox.transaction(work));
    };
    await Promise.all(Array.from({ length: settings.writers }, writer));
    return ((total - before) * 1000) / (nowMs() - startMs);
  }

  await flatOut(WARM_UP_MS);
  const perSecond = await flatOut(settings.seconds * 1000);
  return { perSecond, total };
}
