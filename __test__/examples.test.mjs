import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import amqp from 'amqplib';
import { defer, emptyDatabase, event, migratedOutbox } from './support/fixture.mjs';
import { runNode, startNode } from './support/node-script.mjs';
import { until } from './support/until.mjs';

const AMQP_URL = process.env.TEST_AMQP_URL;

const DEMO_ARRIVALS = [
  'order 1: OrderCreated',
  'order 2: OrderCreated',
  'order 4: OrderCreated',
  'order 4: OrderPaid',
  'order 4: OrderShipped',
];

async function runDemo(t, env) {
  const { stdout, stderr } = await runNode(t, ['examples/demo.mjs'], env);
  assert.equal(stderr, '');
  assert.match(stdout, /ROLLBACK +order 3/);
  assert.deepEqual(stdout.match(/(?<=received +)order \d: \w+/g), DEMO_ARRIVALS);
  return stdout;
}

test("the README's example is the quick start", () => {
  const read = (path) => readFileSync(new URL(`../${path}`, import.meta.url), 'utf8');
  assert.equal(read('README.md').match(/```js\n(.*?)```/s)[1], read('examples/quick-start.mjs'));
});

test('the quick start delivers its event through RabbitMQ, with no warning', async (t) => {
  const { url, sql } = await emptyDatabase(t);
  const broker = await amqp.connect(AMQP_URL);
  defer(t, async () => {
    const channel = await broker.createChannel();
    for (const queue of ['billing', 'billing.sessions']) await channel.deleteQueue(queue);
    await broker.close();
  });
  const { child, output, exited } = startNode(t, ['examples/quick-start.mjs'], { DATABASE_URL: url, AMQP_URL });
  await Promise.race([exited, until(() => output.stdout)]);
  await until(async () => (await sql('SELECT FROM outbox, orders WHERE processed_at IS NOT NULL')).length === 1);
  child.kill('SIGINT');
  await assert.rejects(exited, /SIGINT/);
  assert.deepEqual(output, { stdout: 'Received OrderCreated { total: 42 }\n', stderr: '' });
});

test('the demo needs no server', async (t) => {
  assert.match(await runDemo(t, {}), /embedded.*\n.*handler/);
});

test('the demo uses the servers that it is given, and leaves the database as it found it', async (t) => {
  const { url, sql, commit, outbox } = await migratedOutbox(t);
  await commit(event('real', 1));
  const schemas = () => sql('SELECT nspname FROM pg_namespace ORDER BY 1');
  const before = await schemas();

  assert.match(await runDemo(t, { DATABASE_URL: url, AMQP_URL }), /PostgreSQL at.*\n.*RabbitMQ at/);
  assert.deepEqual(await schemas(), before);
  assert.equal((await outbox.status()).pending, 1);
});
