// An order service. It reads DATABASE_URL, AMQP_URL and PORT:
//
//   node examples/order-service/server.mjs
//   curl --json '{"total":42}' 127.0.0.1:3000/orders

import { once } from 'node:events';
import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';
import { createApp } from './app.mjs';

const GRACE_MS = 10_000;

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
pool.on('error', (error) => console.warn(`An idle database connection failed: ${error.message}`));
await pool.query(`CREATE TABLE IF NOT EXISTS shop_orders (
  id serial PRIMARY KEY, total numeric NOT NULL, paid boolean NOT NULL DEFAULT false)`);

/** @type {import('pg-outbox-relay').Outbox<import('./app.mjs').OrderEvents>} */
const outbox = createOutbox({ pool, logger: console });
await outbox.migrate();

const { AMQP_URL: url, EXCHANGE: exchange, HOST = '127.0.0.1', PORT = '3000' } = process.env;
const relay = outbox.relay({ sink: { type: 'rabbitmq', url, exchange } });
await relay.start();

const signalled = Promise.race([once(process, 'SIGTERM'), once(process, 'SIGINT')]);
const server = createApp(outbox, relay).listen(Number(PORT), HOST);
await once(server, 'listening');
console.log(`Listening on port ${/** @type {import('node:net').AddressInfo} */ (server.address()).port}`);

await signalled;
console.log('Shutting down');

// First the requests, since they may still enqueue. Then the relay, whose last pass sends that. Last the pool.
const closed = once(server.close(), 'close');
const sweep = setInterval(() => server.closeIdleConnections(), 100);
const deadline = setTimeout(() => server.closeAllConnections(), GRACE_MS);
await closed;
clearInterval(sweep);
clearTimeout(deadline);

await outbox.close();
await pool.end();
