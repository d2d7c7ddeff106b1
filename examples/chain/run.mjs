// Sends orders through orders → payments → shipping while it kills the services and repeats requests and messages.
// Then it checks that each order has had exactly one effect in each database, and one event from each service.
//
//   DATABASE_URL=… AMQP_URL=… node examples/chain/run.mjs [--orders 20000] [--kills 10] [--seed text]
//
// It creates three databases, an exchange and queues under new names, and removes them. `--kills` is for each service.
// The seed fixes the choices, though not the timing.

import { createHash, randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import pg from 'pg';
import { Service } from './driver/service.mjs';
import { openWiretap } from './driver/wiretap.mjs';

const ROLES = [
  { name: 'orders', table: 'orders', event: 'OrderPlaced' },
  { name: 'payments', table: 'payments', event: 'OrderPaid' },
  { name: 'shipping', table: 'shipments', event: 'OrderShipped' },
];
const CUSTOMERS = 8;
const REPEATED_SHARE = 0.1;
const STALLED_MS = 60_000;

const { values } = parseArgs({
  options: { orders: { type: 'string' }, kills: { type: 'string' }, seed: { type: 'string' } },
});
const [orders, kills] = [Number(values.orders ?? 20_000), Number(values.kills ?? 10)];
const seed = values.seed ?? randomBytes(4).toString('hex');
const { DATABASE_URL: serverUrl, AMQP_URL: brokerUrl } = process.env;
if (!serverUrl || !brokerUrl) throw new Error('Set DATABASE_URL, for a role that may create databases, and AMQP_URL.');
if (!(orders >= 1 && kills >= 0)) throw new Error('--orders and --kills take numbers.');

/**
 * A number from 0 to 1 that depends only on the seed and the question.
 * @param {...unknown} question
 */
const chance = (...question) =>
  createHash('sha256')
    .update([seed, ...question].join())
    .digest()
    .readUInt32BE() /
  2 ** 32;

const failure = new AbortController();
const { signal } = failure;
const fail = (/** @type {Error} */ error) => failure.abort(error);
const failed = new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
process.once('SIGINT', () => fail(new Error('Interrupted')));

const exchange = `chain_${randomBytes(4).toString('hex')}`;
const services = ROLES.map((role) => new Service(role, { serverUrl, exchange, fail }));
const admin = new pg.Pool({ connectionString: serverUrl, max: 1 });
const wiretap = await openWiretap(brokerUrl, exchange, (...event) => chance('repeat', ...event) < REPEATED_SHARE);

console.log(`${orders} orders, seed ${seed}`);
try {
  await Promise.race([runChain(), failed]);
} finally {
  failure.abort();
  await Promise.all(services.map((service) => service.close()));
  for (const { database } of services) await admin.query(`DROP DATABASE IF EXISTS ${database} WITH (FORCE)`);
  await Promise.all([admin.end(), wiretap.close()]);
}

async function runChain() {
  for (const { database } of services) await admin.query(`CREATE DATABASE ${database}`);
  await Promise.all(services.map((service) => service.start()));
  await Promise.all([placeOrders(), ...services.map(harass)]);

  // A consumer that stops hands back the copies that it has not begun, and those must have their chance too.
  for (;;) {
    await until(wiretap.isQuiet);
    await Promise.all(services.map((service) => service.end('SIGTERM')));
    if (await wiretap.isQuiet()) break;
    await Promise.all(services.map((service) => service.start()));
  }

  let correct = true;
  for (const service of services) {
    const { effects, ...faults } = await service.audit(orders);
    const { eventIds, repeated } = wiretap.heard(service.role.event);
    const figures = { kills: service.kills, effects, events: eventIds.size, 'events sent twice': repeated, ...faults };
    const listed = Object.entries(figures).map(([name, count]) => `${count} ${name}`);
    console.log(`${service.role.name}: ${listed.join(', ')}`);
    correct &&= eventIds.size === orders && Object.values(faults).every((count) => count === 0);
  }
  if (!correct) throw new Error('Some order did not have exactly one effect.');
  console.log('Each order had exactly one effect in each database.');
}

async function placeOrders() {
  let placed = 0;
  async function customer() {
    while (placed < orders) {
      const orderId = String(++placed);
      await until(() => post(orderId));
      if (chance('resubmit', orderId) < REPEATED_SHARE) await until(() => post(orderId));
    }
  }
  await Promise.all(Array.from({ length: CUSTOMERS }, customer));
}

/** @param {string} orderId */
function post(orderId) {
  const body = JSON.stringify({ orderId, total: 1 + Math.floor(chance('total', orderId) * 500) });
  const answered = fetch(services[0].greeting, { method: 'POST', body });
  return answered.then((response) => response.text().then(() => response.ok)).catch(() => false);
}

/**
 * Kills a service at random points of its progress, and resolves when it has announced every order.
 * @param {Service} service
 */
async function harass(service) {
  const { name, event } = service.role;
  const points = Array.from({ length: kills }, (_, n) => chance('kill', name, n) * orders).sort((a, b) => a - b);
  for (const point of points) {
    await until(() => wiretap.heard(event).orderIds.size >= point);
    await sleep(chance('delay', name, point) * 50);
    signal.throwIfAborted();
    await service.crash();
  }
  await until(() => wiretap.heard(event).orderIds.size >= orders);
}

/**
 * Gives up once no service has announced anything for a long time.
 * @param {() => boolean | Promise<boolean>} condition
 */
async function until(condition) {
  const progress = () => ROLES.map(({ event }) => `${wiretap.heard(event).orderIds.size} ${event}`).join(', ');
  let [last, since] = [progress(), Date.now()];
  while (!(await condition())) {
    if (progress() !== last) [last, since] = [progress(), Date.now()];
    if (Date.now() - since > STALLED_MS) throw new Error(`The chain has stalled at ${last}`);
    await sleep(10);
    signal.throwIfAborted();
  }
}
