import assert from 'node:assert/strict';
import { once } from 'node:events';
import { it } from 'node:test';
import { defer, openOutbox, openPool } from '../support/fixture.mjs';
import { openClient } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { until } from '../support/until.mjs';
import { gate, onEveryInlet, only, QUICK_RETRIES, record, recordAndReply, reply, series } from './scenario.mjs';

/** Long enough for a handler that does not hang, on a busy machine. */
const TIMEOUT_MS = 2000;

async function behindProxy(t, url) {
  const proxy = await startProxy(url);
  defer(t, () => proxy.stop());
  return { proxy, ...openOutbox(t, { pool: openPool(t, { connectionString: proxy.url }) }) };
}

onEveryInlet('a handler', (open) => {
  it('that hangs is timed out, and can neither write nor commit later', async (t) => {
    const { send, start, acknowledged, effects, outbox, sql } = await open(t);
    let late;
    await send('a:1');
    await start({
      timeoutMs: TIMEOUT_MS,
      maxAttempts: 1,
      async handler(message, context) {
        await recordAndReply(message, context);
        await once(context.signal, 'abort');
        const { client, enqueue } = context;
        late = await Promise.allSettled([record(message, context), enqueue(reply(message)), client.query('COMMIT')]);
      },
    });
    await acknowledged();

    assert.deepEqual(
      (await until(() => late)).map(({ status }) => status),
      ['rejected', 'rejected', 'rejected'],
    );
    assert.match((await outbox.inbox.list())[0].error.message, /timed out/);
    assert.deepEqual(await effects(), []);
    assert.deepEqual(await sql('SELECT id FROM outbox'), []);
  });

  it('that never ends gives up its place and its connection, and the retry succeeds', async (t) => {
    const { send, start, acknowledged, effects, url } = await open(t);
    const { outbox } = openOutbox(t, { pool: openPool(t, { connectionString: url, max: 1 }) });
    async function handler(message, context) {
      await record(message, context);
      if (message.id === 'a:1' && message.attempt === 1) await new Promise(() => {});
    }
    await send('a:1', 'a:2');
    await start({ ...QUICK_RETRIES, timeoutMs: TIMEOUT_MS, handler }, outbox);
    await acknowledged();
    assert.deepEqual(await effects(), ['a:1', 'a:2']);
  });

  it('that hangs inside a statement is timed out, and its transaction does not block the retry', async (t) => {
    const { send, start, acknowledged, effects, url, sql } = await open(t);
    await (await openClient(t, url)).query('SELECT pg_advisory_lock(1)');
    await send('a:1');
    await start({
      ...QUICK_RETRIES,
      timeoutMs: TIMEOUT_MS,
      async handler(message, context) {
        await record(message, context);
        if (message.attempt === 1) await context.client.query('SELECT pg_advisory_xact_lock(1)');
      },
    });
    const blocked = () =>
      sql("SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'");
    await until(async () => {
      assert((await blocked()).length < 4, 'each retry leaves one more backend waiting for the first');
      return (await effects()).length > 0;
    });
    await acknowledged();
    assert.deepEqual(await effects(), ['a:1']);
  });

  it('that throws is rolled back with its events, and tried again before its aggregate goes on', async (t) => {
    const { send, start, acknowledged, effects, replies, warnings } = await open(t);
    const attempts = [];
    await send(series('a', 3), series('b', 3));
    await start({
      ...QUICK_RETRIES,
      async handler(message, context) {
        await recordAndReply(message, context);
        if (message.id === 'a:2' && attempts.push(message.attempt) < 4) throw new Error('the card was declined');
      },
    });
    await acknowledged();

    assert.deepEqual(attempts, [1, 2, 3, 4]);
    assert.deepEqual(only('a', await effects()), series('a', 3));
    assert.deepEqual(only('a', replies()), series('a', 3));
    assert.match(warnings[0], /HANDLER_FAILED.*a:2.*tried again.*declined/);
  });

  it('that waits for its retry leaves its place to other aggregates', async (t) => {
    const { send, start, effects, untilEffects, warnings } = await open(t);
    const handler = (message, context) =>
      message.id === 'a:1' ? Promise.reject(new Error('no')) : record(message, context);
    await send('a:1', 'a:2');
    await start({ concurrency: 1, retryDelayMs: 200_000, maxRetryDelayMs: 200_000, handler });
    await until(() => warnings.length > 0);
    await send('b:1');
    await untilEffects(1);
    assert.deepEqual(await effects(), ['b:1']);
  });

  it('that swallows an SQL error has failed', async (t) => {
    const { send, start, acknowledged, effects, outbox, replies } = await open(t);
    await send('a:1');
    await start({
      ...QUICK_RETRIES,
      maxAttempts: 2,
      async handler(message, context) {
        await recordAndReply(message, context);
        await context.client.query('SELECT 1 / 0').catch(() => {});
      },
    });
    await acknowledged();

    const [{ state, attempts, error }] = await outbox.inbox.list();
    assert.deepEqual({ state, attempts }, { state: 'dead', attempts: 2 });
    assert.match(error.message, /earlier statement.*failed/);
    assert.deepEqual([await effects(), replies()], [[], []]);
  });

  it('whose COMMIT is refused has failed', async (t) => {
    const { send, start, acknowledged, outbox, sql } = await open(t);
    await sql('CREATE TABLE seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
    await send('a:1');
    await start({ maxAttempts: 1, handler: (_, { client }) => client.query('INSERT INTO seats VALUES (1), (1)') });
    await acknowledged();
    assert.match((await outbox.inbox.list({ state: 'dead' }))[0].error.message, /duplicate key/);
  });

  it('is charged no attempt for a database outage, before it runs or while it does', async (t) => {
    const { send, start, acknowledged, effects, letters, url } = await open(t);
    const { proxy, outbox } = await behindProxy(t, url);
    const outage = gate(t);
    const attempts = [];
    async function handler(message, context) {
      attempts.push(message.attempt);
      await outage.opened;
      await recordAndReply(message, context);
    }
    await send('a:1');
    const consumer = await start({ maxAttempts: 1, handler }, outbox);
    await until(() => attempts.length > 0);
    assert(proxy.refuse() > 0);
    outage.open();
    await send('b:1');
    await until(() => proxy.stats.refused > 20);
    await until(() => consumer.health().reason?.code === 'DATABASE_UNAVAILABLE');

    proxy.heal();
    await acknowledged();
    assert.deepEqual((await effects()).sort(), ['a:1', 'b:1']);
    assert.deepEqual(attempts, [1, 1, 1]);
    assert.deepEqual(await letters(), []);
    await until(() => consumer.health().delivering);
  });

  it('whose COMMIT went through without an answer has one effect, and its event is sent', async (t) => {
    const { send, start, acknowledged, effects, untilEffects, replies, url } = await open(t);
    const { proxy, outbox } = await behindProxy(t, url);
    async function handler(message, context) {
      await recordAndReply(message, context);
      proxy.swallow('replies');
    }
    await send('a:1');
    await start({ maxAttempts: 1, handler }, outbox);
    await untilEffects(1);
    proxy.heal();
    assert(proxy.cut() > 0);

    await acknowledged();
    assert.deepEqual([await effects(), replies()], [['a:1'], ['a:1']]);
  });
});
