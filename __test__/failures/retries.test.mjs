import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { NO_RETRIES, only, QUICK_RETRIES, scenario, scriptedSink, series, spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const failing = (victim, error = new Error('no route to the warehouse')) =>
  scriptedSink((name) => {
    if (name === victim) throw error;
  });

describe('an event that fails', { concurrency: 4 }, () => {
  it('is retried for ever by default, and only its own aggregate waits', async (t) => {
    const { outbox, write, start } = await scenario(t);
    let broken = true;
    const attempts = [];
    const { sink, delivered, deliveries } = scriptedSink((name, { attempt }) => {
      if (name !== 'a:2') return;
      attempts.push(attempt);
      if (broken) throw new Error('not yet');
    });
    await write(series('a', 4), series('b', 4));
    await start({ sink, retryDelayMs: 1, maxRetryDelayMs: 5 });
    await until(() => attempts.length > 30);
    await write(spread('other', 50));
    await deliveries(55);
    assert.deepEqual(only('a', delivered), ['a:1']);
    assert.equal((await outbox.status()).dead, 0);

    broken = false;
    await deliveries(58);
    assert.deepEqual(only('a', delivered), series('a', 4));
    assert.deepEqual(
      attempts,
      attempts.map((_, n) => n + 1),
    );
  });

  it('waits twice as long after each failure, up to the cap, with jitter', async (t) => {
    const { write, relay, sql } = await scenario(t);
    const { sink } = scriptedSink(() => Promise.reject(new Error('no')));
    const hour = 3_600_000;
    const draining = relay({ sink, retryDelayMs: hour, maxRetryDelayMs: 5 * hour });
    await write(spread('a', 20));
    for (const longest of [1, 2, 4, 5, 5]) {
      await draining.drain();
      const rows = await sql('SELECT extract(epoch FROM retry_at - now())::float8 / 3600 AS hours FROM outbox');
      const waits = rows.map(({ hours }) => hours);
      assert(Math.min(...waits) > longest * 0.7 && Math.max(...waits) <= longest, `${waits} against ${longest}`);
      assert(Math.max(...waits) - Math.min(...waits) > longest / 50, `${waits} have no jitter`);
      await sql('UPDATE outbox SET retry_at = now()');
    }
  });

  it('keeps its attempts and its place across a restart', async (t) => {
    const { outbox, write, relay } = await scenario(t);
    const [id] = await write(series('a', 2));
    const first = await relay({ sink: failing('a:1').sink, ...NO_RETRIES }).drain();
    assert.deepEqual(first, { delivered: 0, failed: 1, remaining: 2 });

    const { sink, calls } = scriptedSink();
    assert.deepEqual(await relay({ sink }).drain(), { delivered: 0, failed: 0, remaining: 2 });
    assert.deepEqual(calls, []);
    const [{ state, attempts, error, dueAt }] = await outbox.list({ id });
    assert.deepEqual([state, attempts, error.code], ['retrying', 1, 'HANDLER_FAILED']);
    assert(dueAt > new Date());
  });

  it('is dead after maxAttempts, kept with its reason, and holds its aggregate', async (t) => {
    const { outbox, write, start, warned, reaches } = await scenario(t);
    const { sink, calls, delivered } = failing('a:1');
    const [id] = await write(series('a', 3), series('b', 3));
    await start({ sink, maxAttempts: 3, ...QUICK_RETRIES });
    const warning = await warned('EVENT_DEAD');
    await reaches({ dead: 1, waiting: 2, pending: 2 });

    assert.deepEqual(only('a', calls), ['a:1', 'a:1', 'a:1']);
    assert.deepEqual(delivered, series('b', 3));
    const [dead] = await outbox.list({ state: 'dead' });
    assert.deepEqual([dead.id, dead.attempts, warning.eventId], [id, 3, id]);
    assert.match(dead.error.message, /no route to the warehouse/);
    assert.match(warning.message, /retry.*discard/);
  });

  it('is dead at once on a PermanentError, and the rest of its batch is delivered', async (t) => {
    const { outbox, write, relay } = await scenario(t);
    const { sink, calls } = failing('a:1', new PermanentError('no such customer'));
    await write(spread('before', 20), 'a:1', spread('after', 20));
    assert.deepEqual(await relay({ sink }).drain(), { delivered: 40, failed: 1, remaining: 0 });
    assert.deepEqual(only('a', calls), ['a:1']);
    const [{ error }] = await outbox.list({ state: 'dead' });
    assert.equal(error.code, 'PERMANENT_ERROR');
    assert.match(error.message, /no such customer/);
  });

  for (const [how, error] of [
    ['at once', new PermanentError('no')],
    ['after retries', new Error('no')],
  ]) {
    it(`lets its aggregate go on in order with onDead: 'continue', when it dies ${how}`, async (t) => {
      const { write, start, names } = await scenario(t);
      const { sink, delivered, deliveries } = failing('a:2', error);
      await write(series('a', 4));
      await start({ sink, onDead: 'continue', maxAttempts: 3, ...QUICK_RETRIES });
      await deliveries(3);
      await write('a:5');
      await deliveries(4);
      assert.deepEqual(delivered, ['a:1', 'a:3', 'a:4', 'a:5']);
      assert.deepEqual(await names({ state: 'dead' }), ['a:2']);
    });
  }

  it("holds nothing up with ordering: 'none', and still arrives", async (t) => {
    const { outbox, write, start, reaches } = await scenario(t);
    let broken = true;
    const { sink, delivered, deliveries } = scriptedSink((name) => assert(!broken || name !== 'a:1'));
    await write(series('a', 4));
    await start({ sink, ordering: 'none', ...QUICK_RETRIES });
    await reaches({ retrying: 1, pending: 1 });
    await write('a:5');
    await deliveries(4);
    assert.equal((await outbox.status()).waiting, 0);

    broken = false;
    await deliveries(5);
    assert.deepEqual(delivered, ['a:2', 'a:3', 'a:4', 'a:5', 'a:1']);
  });

  it('is recorded whatever its handler throws', async (t) => {
    const { write, relay } = await scenario(t);
    const thrown = [undefined, null, 'text', 7, Symbol('s'), Object.create(null), new Error('\0 \ud83d'.repeat(9999))];
    const publish = ({ payload }) => {
      throw thrown[payload.n - 1];
    };
    await write(series('a', thrown.length));
    const result = await relay({ sink: { type: 'handler', publish }, ordering: 'none', ...NO_RETRIES }).drain();
    assert.deepEqual(result, { delivered: 0, failed: thrown.length, remaining: thrown.length });
  });
});

describe('a sink that fails everything', () => {
  it('is backed off from as a whole, shows in health(), and gets everything once it mends', async (t) => {
    const { write, start } = await scenario(t);
    let broken = true;
    const { sink, calls, delivered, deliveries } = scriptedSink(() => assert(!broken, 'the warehouse is closed'));
    const events = spread('a', 500);
    await write(events);
    const began = performance.now();
    // By their own timers, these events would be tried a thousand times a second each.
    const relay = await start({ sink, retryDelayMs: 1, maxRetryDelayMs: 1 });
    const { alive, delivering, reason } = await until(() => relay.health().reason && relay.health());
    assert.deepEqual([alive, delivering, reason.code], [true, false, 'FAILING']);
    assert.match(reason.message, /the warehouse is closed/);

    await until(() => calls.length >= 1300);
    const perSecond = ((calls.length - events.length) * 1000) / (performance.now() - began);
    assert(perSecond < 600, `${perSecond} calls a second`);

    broken = false;
    await deliveries(events.length);
    assert.deepEqual(delivered.toSorted(), events.toSorted());
    await until(() => relay.health().delivering);
  });
});
