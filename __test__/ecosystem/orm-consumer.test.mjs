import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { ORMS } from '../integrations/orms.mjs';
import { defer, migratedOutbox } from '../support/fixture.mjs';
import { idsOf } from '../support/outbox-checks.mjs';
import { openHandler } from '../support/sinks/handler.mjs';
import { until } from '../support/until.mjs';
import { openQueue } from './queue.mjs';

async function setUp(t, open) {
  const database = await migratedOutbox(t);
  const { outbox, sql, url } = database;
  await sql('CREATE TABLE orders (id text PRIMARY KEY)');
  const orm = await open(url);
  defer(t, orm.close);
  const [{ from, send }, { sink, received }] = [await openQueue(t), await openHandler()];
  const start = async (options) => {
    const consumer = outbox.consumer({ from, sink, transaction: orm.transaction, retryDelayMs: 1, ...options });
    defer(t, () => consumer.stop());
    await consumer.start();
    return consumer;
  };
  const orders = async () => idsOf(await sql('SELECT id FROM orders ORDER BY id'));
  const letter = (id) => until(async () => (await outbox.inbox.list({ id, state: 'dead' }))[0], `the letter ${id}`);
  return { ...database, orm, send, received, start, orders, letter };
}

describe('a handler in the transaction of', { concurrency: 4 }, () => {
  for (const [name, open] of Object.entries(ORMS)) {
    test(`${name} has one effect, and none after a throw, a swallowed SQL error or a time-out`, async (t) => {
      const { outbox, orm, send, received, start, orders, letter, sql } = await setUp(t, open);
      const late = { allowed: false, tried: false };
      defer(t, () => Object.assign(late, { allowed: true }));
      const handler = async ({ id }, { client, enqueue, signal }) => {
        const event = { aggregateType: 'Order', aggregateId: 'all', type: 'Handled', payload: id };
        try {
          await orm.run(client, `INSERT INTO orders VALUES ('${id}')`);
          await enqueue(event);
          await outbox.enqueue(client, event);
        } catch (error) {
          // On a busy machine the time-out comes early.
          if (!signal.aborted) throw error;
        }
        if (id === 'throws') throw new PermanentError('no');
        if (id === 'swallows') await orm.run(client, 'SELECT 1/0').catch(() => {});
        if (id !== 'hangs') return;
        await until(() => signal.aborted && late.allowed);
        const writes = orm.writesOnAfterRollback ? [] : [orm.run(client, "INSERT INTO orders VALUES ('late')")];
        await Promise.allSettled([...writes, enqueue(event), outbox.enqueue(client, event)]);
        late.tried = true;
      };

      const consumer = await start({ handler, maxAttempts: 2, concurrency: 1 });
      for (const id of ['first', 'first', 'throws', 'swallows', 'last']) send(id, { correlationId: 'request' });
      assert.equal((await letter('throws')).attempts, 1);
      assert.equal((await letter('swallows')).attempts, 2);
      await until(() => received.length === 4);
      await consumer.stop();

      await start({ handler, maxAttempts: 1, timeoutMs: 500 });
      send('hangs');
      assert.match((await letter('hangs')).error.message, /timed out/);
      late.allowed = true;
      await until(() => late.tried);

      assert.deepEqual(await orders(), ['first', 'last']);
      assert.deepEqual(idsOf(await sql('SELECT message_id AS id FROM outbox_inbox ORDER BY 1')), ['first', 'last']);
      assert.equal((await sql('SELECT 1 FROM outbox')).length, 4);
      assert.deepEqual(received.map(({ payload, correlationId }) => `${payload} ${correlationId}`).sort(), [
        'first request',
        'first request',
        'last request',
        'last request',
      ]);
    });
  }
});

test('a wrapper that hides a rollback does not get its message acknowledged as handled', async (t) => {
  const { orm, send, start, letter } = await setUp(t, ORMS.Knex);
  const transaction = (work) => orm.transaction(work).catch(() => {});
  const handler = async ({ id }, { client }) => {
    if (id === 'throws') throw new Error('hidden');
    await client.rollback();
  };
  await start({ transaction, handler, maxAttempts: 1 });
  send('throws');
  send('rolls back');
  assert.match((await letter('throws')).error.message, /hidden/);
  await letter('rolls back');
});

test('a wrapper that opens no transaction runs no handler, and costs the message no attempt', async (t) => {
  const { orm, send, start, warnings } = await setUp(t, ORMS.Knex);
  const attempts = [];
  let mended = false;
  const transaction = (work) => (mended ? orm.transaction(work) : work(orm.root));
  await start({ transaction, handler: ({ attempt }) => attempts.push(attempt), maxAttempts: 1 });
  send('a');
  await until(() => warnings.some((line) => line.includes('not a transaction')));
  assert.deepEqual(attempts, []);
  mended = true;
  await until(() => attempts.length > 0);
  assert.deepEqual(attempts, [1]);
});

test("a connection that is lost under Drizzle's transaction ends no process and costs no attempt", async (t) => {
  const { orm, send, start, orders, sql } = await setUp(t, ORMS['Drizzle on pg']);
  const attempts = [];
  const handler = async ({ attempt }, { client }) => {
    if (attempts.push(attempt) === 1) {
      const connection = client.session.client;
      const ended = new Promise((resolve) => connection.once('end', resolve));
      await Promise.all([sql('SELECT pg_terminate_backend($1)', [connection.processID]), ended]);
    }
    await orm.run(client, "INSERT INTO orders VALUES ('a')");
  };
  await start({ handler, maxAttempts: 1 });
  send('a');
  await until(async () => (await orders()).length > 0);
  assert.deepEqual(attempts, [1, 1]);
});
