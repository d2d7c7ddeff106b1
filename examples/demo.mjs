// A small order service. It works in a schema and an exchange of its own, and removes both when it is done.

import { randomBytes } from 'node:crypto';
import { EventEmitter, on } from 'node:events';
import { createOutbox } from 'pg-outbox-relay';
import { openBroker } from './demo/broker.mjs';
import { openDatabase } from './demo/database.mjs';

const name = `outbox_demo_${randomBytes(4).toString('hex')}`;
const subscriber = new EventEmitter();
const arrivals = on(subscriber, 'event');

console.log('pg-outbox-relay: an order service and its events\n');
const broker = await openBroker(name, (event) => subscriber.emit('event', event));
const database = await openDatabase(name);
const outbox = createOutbox({ pool: database.pool, schema: name });
show('database', database.name);
show('sink', broker.name);

try {
  await outbox.migrate();
  await database.pool.query(`CREATE TABLE ${name}.orders (id int PRIMARY KEY, item text, status text)`);
  await tour();
} finally {
  await outbox.close();
  await broker.close();
  await database.close();
}

async function tour() {
  const relay = outbox.relay({ sink: broker.sink, maxConnections: 1 });
  await relay.start({ intervalMs: 2000 });

  heading('An order and its event commit together, and the commit wakes the relay.');
  await placeOrder(1, 'kettle');
  await showArrivals(1);
  await placeOrder(2, 'teapot');
  await showArrivals(1);

  heading('A rollback takes the event with it.');
  await placeOrder(3, 'samovar', { declined: true }).catch((error) => show('ROLLBACK', `order 3: ${error.message}`));

  heading('While no relay runs, events wait in the table.');
  await relay.stop();
  await placeOrder(4, 'tea cosy');
  await advance(4, 'paid', 'OrderPaid');
  await advance(4, 'shipped', 'OrderShipped');
  show('pending', `${(await outbox.status()).pending} events`);

  heading('The relay comes back, and delivers them in order.');
  await relay.start({ intervalMs: 2000 });
  await showArrivals(3);
  await relay.stop();

  const delivered = await outbox.list({ state: 'delivered' });
  heading(`${delivered.length} events delivered, ${(await outbox.status()).pending} pending, and none for order 3.`);
}

/**
 * @param {number} id
 * @param {string} item
 */
async function placeOrder(id, item, { declined = false } = {}) {
  await outbox.transaction(async ({ client, enqueue }) => {
    await client.query(`INSERT INTO ${name}.orders VALUES ($1, $2, 'placed')`, [id, item]);
    await enqueue({ aggregateType: 'Order', aggregateId: id, type: 'OrderCreated', payload: { item } });
    if (declined) throw new Error('the card was declined after OrderCreated was enqueued');
  });
  show('COMMIT', `order ${id}: ${item}`);
}

/**
 * @param {number} id
 * @param {string} status
 * @param {string} type
 */
async function advance(id, status, type) {
  await outbox.transaction(async ({ client, enqueue }) => {
    await client.query(`UPDATE ${name}.orders SET status = $2 WHERE id = $1`, [id, status]);
    await enqueue({ aggregateType: 'Order', aggregateId: id, type, payload: { status } });
  });
  show('COMMIT', `order ${id}: ${status}`);
}

/** @param {number} count */
async function showArrivals(count) {
  for (let shown = 0; shown < count; shown++) {
    const [{ type, aggregateId, payloadJson }] = (await arrivals.next()).value;
    show('received', `order ${aggregateId}: ${type} ${payloadJson}`);
  }
}

/** @param {string} text */
function heading(text) {
  console.log(`\n${text}`);
}

/**
 * @param {string} label
 * @param {string} text
 */
function show(label, text) {
  console.log(`  ${label.padEnd(9)} ${text}`);
}
