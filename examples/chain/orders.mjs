// The first service takes orders over HTTP. It writes each with its event in one transaction, and runs a relay.

import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';

const { DATABASE_URL, EXCHANGE = 'shop', PORT = '3000' } = process.env;

const pool = new pg.Pool({ connectionString: DATABASE_URL }).on('error', console.error);
/** @type {import('pg-outbox-relay').Outbox<import('./events.mjs').Events>} */
const outbox = createOutbox({ pool });
await outbox.migrate();
await pool.query('CREATE TABLE IF NOT EXISTS orders (order_id text NOT NULL, total integer NOT NULL)');

/**
 * A client that got no answer asks again, so the order's id is claimed as an idempotency key.
 * @param {{ orderId: string, total: number }} order
 * @returns Whether the order is new.
 */
function placeOrder({ orderId, total }) {
  return outbox.transaction(async ({ client, enqueue }) => {
    if (!(await outbox.inbox.claim(client, { queue: 'POST /orders', messageId: orderId }))) return false;
    await client.query('INSERT INTO orders (order_id, total) VALUES ($1, $2)', [orderId, total]);
    await enqueue({
      aggregateType: 'Order',
      aggregateId: orderId,
      type: 'OrderPlaced',
      payload: { total },
      correlationId: orderId,
    });
    return true;
  });
}

const server = createServer(async (request, response) => {
  try {
    const order = /** @type {{ orderId: string, total: number }} */ (await json(request));
    response.writeHead((await placeOrder(order)) ? 201 : 200).end();
  } catch (error) {
    console.error(error);
    response.writeHead(500).end();
  }
});

await outbox.relay({ sink: { type: 'rabbitmq', exchange: EXCHANGE } }).start();
server.listen(Number(PORT), '127.0.0.1', () => {
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  console.log(`http://127.0.0.1:${port}/orders`);
});

process.once('SIGTERM', () => server.close(() => outbox.close().then(() => pool.end())));
