import assert from 'node:assert/strict';
import { test } from 'node:test';
import { emptyDatabase } from '../support/fixture.mjs';
import { startNode } from '../support/node-script.mjs';
import { openClient } from '../support/outbox-checks.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';

test('on SIGTERM the order service finishes its request, delivers its event and exits', async (t) => {
  const [{ url, sql }, { sink, exchange, received, settled }] = [await emptyDatabase(t), await openRabbitMq(t)];
  const env = { DATABASE_URL: url, AMQP_URL: sink.url, EXCHANGE: exchange, HOST: '127.0.0.1', PORT: '0' };
  const { child, output, exited } = startNode(t, ['examples/order-service/server.mjs'], env);
  const port = await Promise.race([exited, until(() => /port (\d+)/.exec(output.stdout)?.[1])]);
  const headers = { 'content-type': 'application/json' };
  const post = (path, body) =>
    fetch(`http://127.0.0.1:${port}${path}`, { method: 'POST', headers, body: JSON.stringify(body) });

  assert.equal((await post('/orders', { total: -1 })).status, 400);
  assert.equal((await post('/orders/none/payment', {})).status, 404);
  const { id } = await (await post('/orders', { total: 42 })).json();

  const blocker = await openClient(t, url);
  await blocker.query('BEGIN; SELECT FROM shop_orders FOR UPDATE');
  const payment = post(`/orders/${id}/payment`, {});
  const blocked = 'SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))';
  await until(async () => (await sql(blocked, [blocker.processID])).length > 0);
  child.kill('SIGTERM');
  await until(() => output.stdout.includes('Shutting down'));
  await blocker.query('COMMIT');

  assert.equal((await payment).status, 204);
  assert.equal((await exited).stderr, '');
  await settled();
  assert.deepEqual(
    received.map(({ type, body }) => `${type} ${body}`),
    ['OrderCreated {"total":42}', 'OrderPaid {"total":42}'],
  );
});
