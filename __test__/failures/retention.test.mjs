import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { openOutbox } from '../support/fixture.mjs';
import { NO_RETRIES, named, scenario, scriptedSink } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const DAY_MS = 86_400_000;

/** An event that was delivered that many days ago, for each of `ages`. */
async function history(t, ages) {
  const context = await scenario(t);
  await context.write(ages.map((days) => `aged:${days}`));
  await context.sql("UPDATE outbox SET processed_at = now() - (payload->>'n')::int * interval '1 day'");
  return { ...context, drain: () => context.relay({ sink: scriptedSink().sink }).drain() };
}

describe('retention', { concurrency: true }, () => {
  it('is 7 days for a new table, and a running relay applies it', async (t) => {
    const { start, names } = await history(t, [6, 8]);
    await start({ sink: scriptedSink().sink });
    await until(async () => (await names()).length < 2);
    assert.deepEqual(await names(), ['aged:6']);
  });

  it('is a setting of the table, which every outbox on it follows', async (t) => {
    const { url, drain, names, outbox } = await history(t, [1, 3]);
    await openOutbox(t, { connectionString: url }).outbox.configure({ retentionMs: 2 * DAY_MS });
    await outbox.migrate();
    assert.equal((await outbox.status()).retentionMs, 2 * DAY_MS);
    await drain();
    assert.deepEqual(await names(), ['aged:1']);
  });

  it('of null keeps delivered events for ever', async (t) => {
    const { outbox, drain, names } = await history(t, [10_000]);
    await outbox.configure({ retentionMs: null });
    await drain();
    assert.deepEqual([await names(), (await outbox.status()).retentionMs], [['aged:10000'], null]);
  });

  it('of 0 deletes an event when it is confirmed, and not before', async (t) => {
    const { outbox, write, start, names, reaches } = await scenario(t);
    let seenInFlight;
    const { sink } = scriptedSink(async () => {
      seenInFlight = await names();
    });
    await start({ sink });
    await outbox.configure({ retentionMs: 0 });
    await write('a:1');
    await reaches({ pending: 0 });
    assert.deepEqual([seenInFlight, await names()], [['a:1'], []]);
  });

  it('never deletes an undelivered event, however old it is', async (t) => {
    const { outbox, commit, write, relay, sql, names } = await scenario(t);
    const { sink } = scriptedSink((name) => {
      if (name === 'dead:1') throw new PermanentError('never');
      if (name === 'retrying:1') throw new Error('not now');
    });
    await write('delivered:1', 'dead:1', 'dead:2', 'retrying:1');
    await relay({ sink, ...NO_RETRIES }).drain();
    await outbox.pause();
    await commit([named('scheduled:1', { deliverAt: new Date(Date.now() + DAY_MS) }), named('ready:1')]);
    await sql("UPDATE outbox SET created_at = now() - interval '10 years'");

    await outbox.configure({ retentionMs: 0 });
    await relay({ sink }).drain();
    assert.deepEqual(await names(), ['dead:1', 'dead:2', 'retrying:1', 'scheduled:1', 'ready:1']);
  });
});
