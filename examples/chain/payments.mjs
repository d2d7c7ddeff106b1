// The second service only reacts, so it starts no relay: its consumer sends what the handler enqueues.

import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';

const { DATABASE_URL, EXCHANGE = 'shop' } = process.env;

const pool = new pg.Pool({ connectionString: DATABASE_URL }).on('error', console.error);
/** @type {import('pg-outbox-relay').Outbox<import('./events.mjs').Events>} */
const outbox = createOutbox({ pool });
await outbox.migrate();
// There is no unique key. Only the consumer keeps an order from being charged twice.
await pool.query('CREATE TABLE IF NOT EXISTS payments (order_id text NOT NULL, amount integer NOT NULL)');

const consumer = outbox.consumer({
  from: {
    type: 'rabbitmq',
    queue: `${EXCHANGE}.payments`,
    bindings: [{ exchange: EXCHANGE, routingKey: 'OrderPlaced' }],
  },
  sink: { type: 'rabbitmq', exchange: EXCHANGE },
  async handler({ type, aggregateId, payload }, { client, enqueue }) {
    if (type !== 'OrderPlaced') return;
    const amount = payload.total;
    await client.query('INSERT INTO payments (order_id, amount) VALUES ($1, $2)', [aggregateId, amount]);
    await enqueue({ aggregateType: 'Order', aggregateId, type: 'OrderPaid', payload: { amount } });
  },
});

process.once('SIGTERM', () => outbox.close().then(() => pool.end()));
await consumer.start();
console.log('Taking payments');
