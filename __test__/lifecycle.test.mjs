import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { test } from 'node:test';
import * as imported from 'pg-outbox-relay';
import { event, migratedOutbox, openOutbox } from './support/fixture.mjs';
import { runScript } from './support/node-script.mjs';
import { heldHandler, idsOf, NEVER_POLL, outboxError, relaySessions } from './support/outbox-checks.mjs';
import { openHandler } from './support/sinks/handler.mjs';
import { openRabbitMq } from './support/sinks/rabbitmq.mjs';
import { until } from './support/until.mjs';

const CALLS = ['start', 'stop', 'drain'];
const SEQUENCES = CALLS.flatMap((first) => CALLS.flatMap((second) => CALLS.map((third) => [first, second, third])));

const noRelaySessions = (sql) => until(async () => (await relaySessions(sql)).length === 0, 'no relay connections');

for (const awaited of [true, false]) {
  test(`start, stop and drain take effect in any order, ${awaited ? 'one by one' : 'not awaited'}`, async (t) => {
    const { outbox, commit } = await migratedOutbox(t);
    const { sink, received } = await openHandler();
    const ids = [];
    for (const sequence of SEQUENCES) {
      await t.test(sequence.join(', '), async () => {
        const relay = outbox.relay({ sink });
        ids.push(await commit(event('a', ids.length)));
        const calls = [];
        for (const name of sequence) calls.push(awaited ? await relay[name]() : relay[name]());
        await Promise.all(calls);

        const running = sequence.findLast((name) => name !== 'drain') === 'start';
        assert.equal(relay.health().alive, running);
        ids.push(await commit(event('a', ids.length)));
        if (!running) await relay.drain();
        await until(() => received.length >= ids.length, 'both events');
        await relay.stop();
        assert.deepEqual(idsOf(received), ids);
      });
    }
  });
}

test('close ends whatever is under way, and leaves no connection behind', async (t) => {
  const { url, sql } = await migratedOutbox(t);
  const { sink } = await openHandler();
  for (const sequence of [[], ['start'], ['drain'], ['start', 'stop'], ['stop', 'start', 'drain']]) {
    const { outbox } = openOutbox(t, { connectionString: url });
    const relay = outbox.relay({ sink });
    await Promise.all([...sequence.map((name) => relay[name]()), outbox.close(), outbox.close()]);
    assert.equal(relay.health().alive, false);
  }
  await noRelaySessions(sql);
});

test("close leaves the app's pool open, and later calls say that the outbox is closed", async (t) => {
  const { outbox, pool, commit } = await migratedOutbox(t);
  const { sink } = await openHandler();
  const relay = outbox.relay({ sink });
  await relay.start();
  await outbox.close();

  assert.equal((await pool.query('SELECT')).rowCount, 1);
  await relay.stop();
  const calls = [() => relay.start(), () => relay.drain(), () => outbox.migrate(), () => outbox.relay({ sink })];
  for (const call of [...calls, () => commit(event('a', 1))]) {
    await assert.rejects(async () => call(), outboxError('CLOSED'));
  }
});

test('stop makes a last pass, also for events that nothing announced', async (t) => {
  const { outbox, sql } = await migratedOutbox(t);
  const { sink, received } = await openHandler();
  const relay = outbox.relay({ sink });
  for (const round of [1, 2]) {
    await relay.start(NEVER_POLL);
    await sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload) VALUES ('Order', 'a', 'T', '1')`);
    await relay.stop();
    assert.equal(received.length, round);
  }
});

test('stop waits for what is in flight, which is marked only then', async (t) => {
  const { outbox, commit } = await migratedOutbox(t);
  const { sink, called, release } = heldHandler(t);
  const relay = outbox.relay({ sink });
  await relay.start();
  await commit(event('a', 1));
  await called();

  const stopped = relay.stop({ timeoutMs: 60_000 });
  assert.equal((await outbox.status()).pending, 1);
  release();
  await stopped;
  assert.equal((await outbox.status()).pending, 0);
});

test('at its time-out stop aborts the handler, and the event is kept for the next start', async (t) => {
  const { outbox, commit } = await migratedOutbox(t);
  const { sink, calls, called, release } = heldHandler(t);
  const relay = outbox.relay({ sink });
  await relay.start();
  const id = await commit(event('a', 1));
  const { context } = await called();

  await relay.stop({ timeoutMs: 100 });
  assert.equal(context.signal.aborted, true);
  assert.equal((await outbox.status()).pending, 1);

  release();
  await relay.start();
  const again = await until(() => calls[1], 'a second call');
  assert.deepEqual([again.event.id, again.context.attempt], [id, 1]);
});

test('drain needs no start, takes the whole backlog, and closes its connections', async (t) => {
  const { outbox, commit, sql } = await migratedOutbox(t);
  const { sink, received } = await openHandler();
  const relay = outbox.relay({ sink, batchSize: 10 });
  await commit(Array.from({ length: 95 }, (_, n) => event(n % 7, n)));

  assert.deepEqual(await relay.drain(), { delivered: 95, failed: 0, remaining: 0 });
  assert.deepEqual(await relay.drain(), { delivered: 0, failed: 0, remaining: 0 });
  assert.equal(received.length, 95);
  await noRelaySessions(sql);
});

test('Node exits unaided, without close', async (t) => {
  const { sink } = await openRabbitMq(t);
  const { url } = await migratedOutbox(t);
  const setUp = `
    const outbox = createOutbox();
    await outbox.migrate();
    await outbox.transaction(({ enqueue }) => enqueue(${JSON.stringify(event('a', 1))}));
    const relay = outbox.relay({ sink: ${JSON.stringify(sink)} });`;
  const endings = {
    'when the relay never started': '',
    'after stop': 'await relay.start(); await relay.stop();',
    'after a stop that came during start': 'relay.start(); relay.stop();',
    'after drain': "await outbox.relay({ sink: { type: 'handler', publish() {} } }).drain();",
    'after a start that failed': `await createOutbox({ table: 'missing' }).relay({ sink: ${JSON.stringify(sink)} })
      .start().then(() => console.log('started'), () => {});`,
  };
  for (const [name, ending] of Object.entries(endings)) {
    await t.test(name, async (t) => {
      assert.deepEqual(await runScript(t, setUp + ending, { DATABASE_URL: url }), { stdout: '', stderr: '' });
    });
  }
});

test('a started relay keeps Node alive, and installs no signal handler', async (t) => {
  const { url } = await migratedOutbox(t);
  // The timer cannot keep Node alive, so it fires only if the relay does.
  const script = `
    const relay = createOutbox().relay({ sink: { type: 'handler', publish() {} } });
    await relay.start();
    setTimeout(() => {
      console.log('alive', process.listenerCount('SIGTERM') + process.listenerCount('SIGINT'));
      relay.stop();
    }, 300).unref();`;
  assert.equal((await runScript(t, script, { DATABASE_URL: url })).stdout, 'alive 0\n');
});

test('require and import give the same functions and one error class', () => {
  const required = createRequire(import.meta.url)('pg-outbox-relay');
  const byImport = { ...imported };
  for (const [name, value] of Object.entries(required)) assert.equal(byImport[name], value, name);
  assert.throws(() => required.createOutbox({ unknown: 1 }), imported.OutboxError);
});

test('a stop that fails holds up no later start, and close still lets Node exit', async (t) => {
  const { url } = await migratedOutbox(t);
  const script = `
    const outbox = createOutbox();
    const relay = outbox.relay({ sink: { type: 'handler', publish() {} } });
    const stop = relay.native.stop.bind(relay.native);
    const failure = JSON.stringify({ Err: { code: 'INTERNAL', message: 'A panic.' } });
    Object.defineProperty(relay.native, 'stop', { value: (ms, done) => stop(ms, () => done(failure)) });
    await relay.start();
    await relay.stop().catch(({ code }) => console.log(code));
    await relay.start();
    const client = await outbox.transaction(({ client }) => client);
    await outbox.close().catch(({ code }) => console.log(code));
    await client.query('SELECT').catch(() => console.log('The pool has ended.'));`;
  const { stdout } = await runScript(t, script, { DATABASE_URL: url });
  assert.equal(stdout, 'INTERNAL\nINTERNAL\nThe pool has ended.\n');
});
