// The main job, as a user's app does it. It resolves once the broker has confirmed its event.

const { Pool } = require('pg');

module.exports = async function job({ createOutbox }, aggregateId) {
  const pool = new Pool({ connectionString: process.env.DATABASE_URL });
  const outbox = createOutbox({ pool });
  try {
    await outbox.migrate();
    const relay = outbox.relay({ sink: { type: 'rabbitmq', exchange: process.env.EXCHANGE } });
    await relay.start();
    const client = await pool.connect();
    await client.query('BEGIN');
    await outbox.enqueue(client, { aggregateType: 'Order', aggregateId, type: 'OrderCreated', payload: { total: 42 } });
    await client.query('COMMIT');
    client.release();
    await relay.stop();
  } finally {
    await outbox.close();
    await pool.end();
  }
};
