// The service does not pay for its outbox.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { defer, event, migratedOutbox } from './support/fixture.mjs';
import { runScript } from './support/node-script.mjs';
import { heldHandler, NEVER_POLL, openClient, relaySessions } from './support/outbox-checks.mjs';
import { startProxy } from './support/proxy.mjs';
import { openHandler } from './support/sinks/handler.mjs';
import { openRabbitMq } from './support/sinks/rabbitmq.mjs';
import { until } from './support/until.mjs';

const PLAIN_INSERT = `INSERT INTO outbox (aggregate_type, aggregate_id, type, payload) VALUES ('Order', 'a', 'T', '1')`;

test('enqueue is one INSERT, with no trigger behind it and no lock on anything but its table', async (t) => {
  const { outbox, url, sql } = await migratedOutbox(t);
  const client = await openClient(t, url);
  await client.query('BEGIN');
  const query = t.mock.method(client, 'query');
  await outbox.enqueue(client, event('a', 1));

  const statements = query.mock.calls.map((call) => call.arguments[0].text);
  assert.equal(statements.length, 1);
  assert.match(statements[0], /^INSERT INTO "outbox" [^;]*$/);
  assert.doesNotMatch(statements[0], /notify/i);
  assert.deepEqual(await sql("SELECT tgname FROM pg_trigger WHERE tgrelid = 'outbox'::regclass"), []);

  const locks = `SELECT locktype, relation::regclass::text, mode FROM pg_locks LEFT JOIN pg_class ON oid = relation
    WHERE pid = $1 AND locktype NOT IN ('virtualxid', 'transactionid') AND relkind IS DISTINCT FROM 'i' ORDER BY 2`;
  assert.deepEqual(await sql(locks, [client.processID]), [
    { locktype: 'relation', relation: 'outbox', mode: 'RowExclusiveLock' },
    { locktype: 'relation', relation: 'outbox_seq_seq', mode: 'RowExclusiveLock' },
  ]);
});

test('a writer waits neither for another writer of its aggregate nor for a relay that is sending it', async (t) => {
  const { outbox, url, commit } = await migratedOutbox(t);
  const { sink, called } = heldHandler(t);
  await outbox.relay({ sink }).start();
  await commit(event('a', 1));
  await called();

  const writers = [await openClient(t, url), await openClient(t, url)];
  for (const client of writers) {
    await client.query("BEGIN; SET LOCAL lock_timeout = '30s'");
    await outbox.enqueue(client, event('a', 2));
  }
  for (const client of writers) assert.equal((await client.query('COMMIT')).command, 'COMMIT');
});

test('a process that only enqueues loads no native code', async (t) => {
  const { url } = await migratedOutbox(t);
  const script = `
    import { createRequire } from 'node:module';
    const hasAddon = () => Object.keys(createRequire(import.meta.url).cache).some((path) => path.endsWith('.node'));
    const outbox = createOutbox();
    await outbox.transaction(({ enqueue }) => enqueue(${JSON.stringify(event('a', 1))}));
    console.log(hasAddon());
    await outbox.status();
    console.log(hasAddon());`;
  assert.equal((await runScript(t, script, { DATABASE_URL: url })).stdout, 'false\ntrue\n');
});

test('delivery goes on while the event loop is blocked', async (t) => {
  const { sink, received, settled } = await openRabbitMq(t);
  const { url } = await migratedOutbox(t);
  const writeAndAwaitDelivery = `
    const client = new (require('pg').Client)(process.env.DATABASE_URL);
    client.connect().then(async () => {
      await client.query(${JSON.stringify(PLAIN_INSERT)});
      while ((await client.query('SELECT pg_sleep(0.02) FROM outbox WHERE processed_at IS NULL')).rowCount > 0);
      await client.end();
    });`;
  const script = `
    import { execFileSync } from 'node:child_process';
    const relay = createOutbox().relay({ sink: ${JSON.stringify(sink)} });
    await relay.start();
    execFileSync(process.execPath, ['--eval', ${JSON.stringify(writeAndAwaitDelivery)}], { timeout: 60_000 });
    await relay.stop();`;
  await runScript(t, script, { DATABASE_URL: url });
  await settled();
  assert.equal(received.length, 1);
});

for (const maxConnections of [1, 3]) {
  test(`a busy relay keeps to maxConnections: ${maxConnections}, named, and none from the app's pool`, async (t) => {
    const { outbox, url, pool, sql, commit } = await migratedOutbox(t);
    await commit(Array.from({ length: 1000 }, (_, n) => event(n, 1)));
    const observer = await openClient(t, url);
    const sessions = () => relaySessions(async (text) => (await observer.query(text)).rows);
    await until(async () => (await sessions()).length === 0, "the migration's connections to end");
    const borrowed = t.mock.fn();
    pool.on('acquire', borrowed);

    const { sink, received } = await openHandler();
    const relay = outbox.relay({ sink, maxConnections, batchSize: 10 });
    await relay.start();
    let most = 0;
    await until(async () => {
      most = Math.max(most, (await sessions()).length);
      return most > 0 && received.length === 1000;
    }, 'the backlog to be delivered');
    assert(most <= maxConnections, `${most} connections`);
    assert.equal(borrowed.mock.callCount(), 0);

    await relay.stop();
    await until(async () => (await relaySessions(sql)).length === 0, "the relay's connections to end");
  });
}

test('no transaction stays open while the broker is away', async (t) => {
  const { sink } = await openRabbitMq(t);
  const proxy = await startProxy(sink.url);
  defer(t, () => proxy.stop());
  const { outbox, sql, commit } = await migratedOutbox(t);
  const relay = outbox.relay({ sink: { ...sink, url: proxy.url } });
  await relay.start(NEVER_POLL);
  defer(t, () => relay.stop({ timeoutMs: 0 }));

  assert.equal(proxy.refuse(), 1);
  await commit(event('a', 1));
  await until(() => proxy.stats.refused >= 2 && !relay.health().delivering, 'the relay to try the broker again');
  await until(async () => (await relaySessions(sql)).every(({ state }) => state === 'idle'), 'idle sessions');
  assert.equal((await outbox.status()).pending, 1);
});
