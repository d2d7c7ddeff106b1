// The third service has no relay either. Its event still carries the correlationId that the first one set.

import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';

const { DATABASE_URL, EXCHANGE = 'shop' } = process.env;

const pool = new pg.Pool({ connectionString: DATABASE_URL }).on('error', console.error);
/** @type {import('pg-outbox-relay').Outbox<import('./events.mjs').Events>} */
const outbox = createOutbox({ pool });
await outbox.migrate();
await pool.query('CREATE TABLE IF NOT EXISTS shipments (order_id text NOT NULL, insured_for integer NOT NULL)');

const consumer = outbox.consumer({
  from: {
    type: 'rabbitmq',
    queue: `${EXCHANGE}.shipping`,
    bindings: [{ exchange: EXCHANGE, routingKey: 'OrderPaid' }],
  },
  sink: { type: 'rabbitmq', exchange: EXCHANGE },
  async handler({ type, aggregateId, payload }, { client, enqueue }) {
    if (type !== 'OrderPaid') return;
    const insuredFor = payload.amount;
    await client.query('INSERT INTO shipments (order_id, insured_for) VALUES ($1, $2)', [aggregateId, insuredFor]);
    await enqueue({ aggregateType: 'Order', aggregateId, type: 'OrderShipped', payload: { insuredFor } });
  },
});

process.once('SIGTERM', () => outbox.close().then(() => pool.end()));
await consumer.start();
console.log('Shipping');
