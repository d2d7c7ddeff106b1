import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
await pool.query('CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY, total numeric NOT NULL)');

const outbox = createOutbox({ pool });
await outbox.migrate();

const relay = outbox.relay({ sink: { type: 'rabbitmq', url: process.env.AMQP_URL, exchange: 'events' } });
await relay.start({ intervalMs: 2000 });

const client = await pool.connect();
try {
  await client.query('BEGIN');
  const { rows } = await client.query('INSERT INTO orders (total) VALUES ($1) RETURNING id', [42]);
  await outbox.enqueue(client, {
    aggregateType: 'Order',
    aggregateId: rows[0].id,
    type: 'OrderCreated',
    payload: { total: 42 },
  });
  await client.query('COMMIT'); // The order and its event are saved together, or neither is.
} catch (error) {
  await client.query('ROLLBACK');
  throw error;
} finally {
  client.release();
}

await relay.stop(); // Delivers what is committed. An event with no queue bound for it waits in the table.
await pool.end();
