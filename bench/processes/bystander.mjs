// A process that does nothing but run a relay.

import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';

/** @type {typeof import('../../index.js')} */
const { createOutbox } = createRequire(import.meta.url)('../..');

/** @type {import('../../index.js').Outbox} */
let outbox;
let warnings = 0;

/**
 * @param {string} connectionString
 * @param {string} url
 */
export async function start(connectionString, url) {
  outbox = createOutbox({ connectionString, logger: { warn: () => warnings++ } });
  await outbox.migrate();
  await outbox.relay({ sink: { type: 'rabbitmq', url, unroutable: 'drop' } }).start();
  await commit();
  await delivered();
}

export const commit = () =>
  outbox.transaction(({ enqueue }) => enqueue({ aggregateType: 'Order', aggregateId: 1, type: 'Ping', payload: null }));

export async function delivered() {
  while ((await outbox.status()).pending > 0) await sleep(10);
}

export function usage() {
  const { user, system } = process.cpuUsage();
  return { cpuUs: user + system, warnings };
}
