// The consumer on pools and transactions that are not the plain kind.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { openOutbox, openPool } from '../support/fixture.mjs';
import { inlets } from '../support/inlets/index.mjs';
import { until } from '../support/until.mjs';
import { QUICK_RETRIES, record, recordAndReply, scenario, series, spread } from './scenario.mjs';

const open = async (t) => scenario(t, await inlets[0].open(t));

/** As tracers do, it makes a plain query of whatever it is given, and expects a promise. */
class Traced extends pg.Client {
  query(config, ...rest) {
    const plain = typeof config === 'string' ? config : { ...config, name: undefined };
    return typeof rest.at(-1) === 'function'
      ? super.query(plain, ...rest)
      : super.query(plain, ...rest).finally(() => {});
  }
}

const POOLS = {
  'in pipeline mode': { pipeline: true },
  'with a query time-out': { query_timeout: 60_000 },
  'whose queries are wrapped': { Client: Traced },
};
for (const [kind, options] of Object.entries(POOLS)) {
  test(`a pool ${kind} claims, handles and enqueues`, async (t) => {
    const { url, start, send, effects, replies } = await open(t);
    const { outbox } = openOutbox(t, { pool: openPool(t, { connectionString: url, max: 1, ...options }) });
    await send(series('a', 3), 'a:1', 'a:4');
    await start({ handler: recordAndReply }, outbox);
    await until(() => replies().length === 4, 'the replies');
    assert.deepEqual([await effects(), replies()], [series('a', 4), series('a', 4)]);
  });
}

test('claims that keep failing leave no prepared statements behind', async (t) => {
  const { url, sql, start, send, untilEffects } = await open(t);
  const pool = openPool(t, { connectionString: url, max: 1 });
  await sql(`CREATE SEQUENCE claims;
    ALTER TABLE outbox_inbox ADD CHECK (nextval('claims') NOT BETWEEN 2 AND 4)`);
  await send('a:1', 'a:2');
  await start(QUICK_RETRIES, openOutbox(t, { pool }).outbox);
  await untilEffects(2);
  assert.equal((await pool.query('SELECT FROM pg_prepared_statements')).rowCount, 1);
});

test('a transaction option that opens none is reported as the mistake that it is', async (t) => {
  const { pool, start, send, effects } = await open(t);
  await send('a:1');
  const consumer = await start({ transaction: (work) => work(pool) });
  assert.equal((await until(() => consumer.health().reason, 'a reason')).code, 'INVALID_OPTION');
  assert.deepEqual(await effects(), []);
});

test("a copy of a handler's context has its signal", async (t) => {
  const { start, send, untilEffects } = await open(t);
  let copy;
  await send('a:1');
  await start({
    handler(message, context) {
      copy = { ...context };
      return record(message, copy);
    },
  });
  await untilEffects(1);
  assert(copy.signal instanceof AbortSignal);
});

test('no handler spends its time-out waiting for a connection, however high the concurrency', async (t) => {
  const { url, start, send, effects, untilEffects } = await open(t);
  const pool = openPool(t, { connectionString: url, max: 2 });
  let mostWaiting = 0;
  await send(spread('a', 20));
  const handler = (message, context) => {
    mostWaiting = Math.max(mostWaiting, pool.waitingCount);
    return record(message, context);
  };
  await start({ handler, concurrency: 20 }, openOutbox(t, { pool }).outbox);
  await untilEffects(20);
  assert.deepEqual([mostWaiting, (await effects()).length], [0, 20]);
});

test('a consumer with no sink takes that of another on its table', async (t) => {
  const { outbox, from, sink, start, send, replies } = await open(t);
  outbox.consumer({ from, sink, handler: record });
  await send('a:1');
  await start({ sink: null, handler: recordAndReply });
  await until(() => replies().length > 0);
  assert.deepEqual(replies(), ['a:1']);
});

test("the wait for a connection does not use up a handler's time", async (t) => {
  const { start, send, acknowledged, url, effects, letters } = await open(t);
  const pool = openPool(t, { connectionString: url, max: 1 });
  const handler = (each, context) => sleep(1200).then(() => record(each, context));
  await start({ handler, timeoutMs: 3000, maxAttempts: 1 }, openOutbox(t, { pool }).outbox);
  const taken = await pool.connect();
  await send('a:1');
  await until(() => pool.waitingCount > 0);
  await sleep(2000);
  taken.release();
  await acknowledged();
  assert.deepEqual([await effects(), await letters()], [['a:1'], []]);
});
