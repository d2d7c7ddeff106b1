import express from 'express';

/** @typedef {{ OrderCreated: { total: number }, OrderPaid: { total: number } }} OrderEvents */

/**
 * Each route writes its order and its event in one transaction. None of them talks to the broker.
 * @param {Pick<import('pg-outbox-relay').Outbox<OrderEvents>, 'transaction'>} outbox
 * @param {Pick<import('pg-outbox-relay').Relay, 'health'>} relay
 */
export function createApp(outbox, relay) {
  const app = express().use(express.json());

  app.post('/orders', async (request, response) => {
    const total = request.body?.total;
    if (!Number.isFinite(total) || total <= 0) return response.status(400).json({ error: 'total must be positive' });

    const id = await outbox.transaction(async ({ client, enqueue }) => {
      const { rows } = await client.query('INSERT INTO shop_orders (total) VALUES ($1) RETURNING id', [total]);
      await enqueue({ aggregateType: 'Order', aggregateId: rows[0].id, type: 'OrderCreated', payload: { total } });
      return rows[0].id;
    });
    return response.status(201).json({ id });
  });

  app.post('/orders/:id/payment', async (request, response) => {
    const paid = await outbox.transaction(async ({ client, enqueue }) => {
      // The row first and the event after: the row's lock is what puts an order's events in order.
      const pay = 'UPDATE shop_orders SET paid = true WHERE id = $1 AND NOT paid RETURNING id, total';
      const [order] = /^\d{1,9}$/.test(request.params.id) ? (await client.query(pay, [request.params.id])).rows : [];
      if (!order) return false;
      const payload = { total: Number(order.total) };
      await enqueue({ aggregateType: 'Order', aggregateId: order.id, type: 'OrderPaid', payload });
      return true;
    });
    return paid ? response.status(204).end() : response.status(404).json({ error: 'no such unpaid order' });
  });

  // Orders are taken while the broker is away, so an outage of it does not fail this check.
  app.get('/health', (_request, response) => {
    const health = relay.health();
    response.status(health.alive ? 200 : 503).json(health);
  });

  return app;
}
