import { createOutbox } from 'pg-outbox-relay';

const outbox = createOutbox(); // Or { pool }, with your own pg pool.
await outbox.migrate();
await outbox.relay().start(); // Sends to the exchange `events`, with the type as the routing key.

const billing = outbox.consumer({
  from: { type: 'rabbitmq', queue: 'billing', bindings: ['OrderCreated'] },
  handler: ({ type, payload }) => console.log('Received', type, payload),
});
await billing.start();

await outbox.transaction(async ({ client, enqueue }) => {
  await client.query('CREATE TABLE IF NOT EXISTS orders (id int, total int); INSERT INTO orders VALUES (1, 42)');
  await enqueue({ aggregateType: 'Order', aggregateId: 1, type: 'OrderCreated', payload: { total: 42 } });
});
