import assert from 'node:assert/strict';
import { once } from 'node:events';
import { describe, it } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { gate, never, only, QUICK_RETRIES, scenario, scriptedSink, series, spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

/** How long other relays keep off an event in flight, unless its relay renews that. */
const LEASE_MS = 4_000;

describe('a slow sink', { concurrency: true }, () => {
  it('has its progress committed as it goes, and gets nothing twice', async (t) => {
    const { write, start, sql, reaches } = await scenario(t);
    let slow = true;
    const { sink, calls, delivered } = scriptedSink(() => slow && sleep(100), { concurrency: 1 });
    // At this speed one batch would take 30 s, which is longer than a transaction may stay open.
    await write(series('a', 300));
    await start({ sink });
    const commits = 'SELECT DISTINCT processed_at FROM outbox WHERE processed_at IS NOT NULL';
    await until(async () => (await sql(commits)).length >= 3);
    assert(delivered.length < 300);

    slow = false;
    await reaches({ pending: 0 });
    assert.deepEqual(calls, series('a', 300));
  });

  it('that hangs for one aggregate holds up no other, and no second relay sends that event', async (t) => {
    const { write, start, sql, sessions, reaches } = await scenario(t);
    const hang = gate();
    const { sink, calls, deliveries } = scriptedSink((name) => name === 'a:1' && hang.opened);
    await write(series('a', 3));
    await start({ sink });
    await start({ sink });
    await until(() => calls.includes('a:1'));

    // So many aggregates that some share the lane of the one that hangs.
    await write(spread('other', 200));
    await deliveries(200);
    const leaseEnd = async () => (await sql('SELECT max(retry_at) AS at FROM outbox'))[0].at;
    const first = await until(leaseEnd);
    await until(async () => (await leaseEnd()) - first > LEASE_MS, 'the first lease to be outlived');
    assert.deepEqual(await sessions("xact_start < now() - interval '4 s'"), []);
    assert.deepEqual(only('a', calls), ['a:1']);

    hang.open();
    await reaches({ pending: 0 });
    assert.deepEqual(only('a', calls), series('a', 3));
    assert.equal(calls.length, 203);
  });

  for (const [when, timeoutMs] of [
    ['within its pass', 200],
    ['after its pass has ended', 2_500],
  ]) {
    it(`that times out ${when} has its signal aborted, and is tried again in order`, async (t) => {
      const { write, start, warned } = await scenario(t);
      let aborted;
      const script = (name, { attempt, signal }) => {
        if (name !== 'a:1' || attempt > 1) return;
        aborted = once(signal, 'abort');
        return never();
      };
      const { sink, calls, deliveries } = scriptedSink(script, { timeoutMs });
      await write(series('a', 2));
      await start({ sink, ...QUICK_RETRIES });
      await deliveries(2);
      await aborted;
      assert.deepEqual(calls, ['a:1', 'a:1', 'a:2']);
      assert.match((await warned('HANDLER_FAILED')).message, new RegExp(`timed out after ${timeoutMs} ms`));
    });
  }

  it('is never given more calls at once than its concurrency', async (t) => {
    const { write, relay } = await scenario(t);
    let [running, most] = [0, 0];
    const script = async () => {
      most = Math.max(most, ++running);
      await sleep(5);
      running -= 1;
    };
    await write(spread('a', 100));
    const { delivered } = await relay({ sink: scriptedSink(script, { concurrency: 3 }).sink, batchSize: 32 }).drain();
    assert.deepEqual([delivered, most], [100, 3]);
  });

  it('is waited for by stop(), which writes its answer down', async (t) => {
    const { outbox, write, start, sql } = await scenario(t);
    const hang = gate();
    const { sink, calls } = scriptedSink(() => hang.opened);
    await write('a:1');
    const relay = await start({ sink });
    await until(async () => (await sql('SELECT FROM outbox WHERE retry_at IS NOT NULL')).length, 'its pass to end');
    const stopped = relay.stop();
    hang.open();
    await stopped;
    assert.equal((await outbox.status()).pending, 0);
    assert.deepEqual(calls, ['a:1']);
  });

  it("is abandoned at stop()'s deadline, and its event is left for the next relay, uncharged", async (t) => {
    const { outbox, write, start, warned } = await scenario(t);
    let signal;
    const hanging = scriptedSink((_, context) => {
      signal = context.signal;
      return never();
    });
    const [id] = await write(series('a', 2));
    const relay = await start({ sink: hanging.sink });
    await until(() => signal);
    await relay.stop({ timeoutMs: 300 });
    assert(signal.aborted);
    await warned('STOP_TIMEOUT');
    assert.equal((await outbox.list({ id }))[0].attempts, 0);

    const { sink, delivered, deliveries } = scriptedSink();
    await start({ sink });
    await deliveries(2);
    assert.deepEqual(delivered, series('a', 2));
  });
});
