import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { RelayProcess } from '../support/faults/relay-process.mjs';
import { gate, NO_RETRIES, named, only, scenario, scriptedSink, series, spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const refusing = (error) => scriptedSink(() => Promise.reject(error)).sink;

/** The first event of each aggregate among `names` is dead, and the others wait. */
async function withDead(t, ...names) {
  const context = await scenario(t);
  const ids = await context.write(...names);
  await context.relay({ sink: refusing(new PermanentError('no')) }).drain();
  return { ...context, ids };
}

describe('retry() and discard()', { concurrency: 4 }, () => {
  it('retry makes dead and retrying events due with a fresh count, and a running relay goes on in order', async (t) => {
    const { outbox, write, relay, start } = await withDead(t, series('a', 3));
    await write(series('b', 3));
    await relay({ sink: refusing(new Error('no')), ...NO_RETRIES }).drain();
    const attempts = new Set();
    const { sink, delivered, deliveries } = scriptedSink((_, { attempt }) => attempts.add(attempt));
    await start({ sink });

    assert.equal(await outbox.retry({ state: 'dead' }), 1);
    await deliveries(3);
    assert.equal(await outbox.retry({ state: 'retrying' }), 1);
    await deliveries(6);
    assert.deepEqual(delivered, [...series('a', 3), ...series('b', 3)]);
    assert.deepEqual([...attempts], [1]);
  });

  it('retry can replace the payload, headers and destination of a dead event, which keeps its id and place', async (t) => {
    const { outbox, commit, relay } = await scenario(t);
    const fields = { payload: Buffer.from([0, 255]), headers: { old: 1 }, destination: 'old' };
    const [id, next] = await commit([named('a:1', fields), named('a:2')]);
    const seen = [];
    const publish = ({ id, payload, headers, destination }) => {
      seen.push([id, payload, headers, destination]);
      if (destination) throw new PermanentError('no');
    };
    const draining = relay({ sink: { type: 'handler', publish } });
    await draining.drain();
    for (const edit of [{ payload: { n: 1 }, destination: 'new' }, { headers: { new: true } }, { destination: null }]) {
      assert.equal(await outbox.retry({ id, ...edit }), 1);
      await draining.drain();
    }
    assert.deepEqual(seen, [
      [id, fields.payload, { old: 1 }, 'old'],
      [id, { n: 1 }, { old: 1 }, 'new'],
      [id, { n: 1 }, { new: true }, 'new'],
      [id, { n: 1 }, { new: true }, undefined],
      [next, { n: 2 }, {}, undefined],
    ]);
  });

  it('discard deletes only what it names, and the aggregate goes on', async (t) => {
    const { outbox, start, ids, names } = await withDead(t, series('a', 4), 'b:1');
    const { sink, delivered, deliveries } = scriptedSink();
    await start({ sink });
    assert.equal(await outbox.discard({ id: ids[2] }), 1);
    assert.equal(await outbox.discard({ state: 'dead', aggregateId: 'a' }), 1);
    await deliveries(2);
    assert.deepEqual(delivered, ['a:2', 'a:4']);
    assert.deepEqual(await names({ state: 'dead' }), ['b:1']);
  });

  it('discard of a long line lets none of it slip out beside a running relay', async (t) => {
    const { outbox, write, relay, start } = await scenario(t);
    await write(series('a', 2500));
    await relay({ sink: refusing(new Error('no')), ...NO_RETRIES }).drain();
    const { sink, calls, deliveries } = scriptedSink();
    await start({ sink });
    assert.equal(await outbox.discard({ state: 'pending' }), 2500);
    await write('a:0');
    await deliveries(1);
    assert.deepEqual(calls, ['a:0']);
  });

  it('a dry run counts, and changes nothing; nor does a call that is refused', async (t) => {
    const { outbox, write, relay, ids } = await withDead(t, series('a', 3), 'b:1');
    const sent = await write(series('c', 5));
    await relay({ sink: scriptedSink().sink }).drain();
    const before = await outbox.list();

    assert.equal(await outbox.retry({ state: 'dead', dryRun: true }), 2);
    assert.equal(await outbox.retry({ id: ids[0], payload: {}, dryRun: true }), 1);
    assert.equal(await outbox.discard({ state: 'pending', dryRun: true }), 2);
    assert.equal(await outbox.replay({ aggregateId: 'c', dryRun: true }), 5);
    assert.equal(await outbox.discard({ id: sent }), 0);
    assert.equal(await outbox.replay({ id: ids }), 0);
    for (const [action, options, message] of [
      ['retry', { aggregateId: 'a' }, /an id or a state/],
      ['discard', {}, /an id or a state/],
      ['discard', { state: 'delivered' }, /applies to/],
      ['replay', {}, /needs a filter/],
      ['retry', { state: 'dead', payload: {} }, /one dead event/],
      ['retry', { id: ids[1], payload: {} }, /Only a dead event/],
    ]) {
      await assert.rejects(outbox[action](options), { code: 'INVALID_OPTION', message });
    }
    assert.deepEqual(await outbox.list(), before);
  });
});

describe('replay()', { concurrency: true }, () => {
  it('sends events again under their own ids and in their order, however many and however often', async (t) => {
    const { outbox, write, relay } = await scenario(t);
    const ids = await write(series('a', 600), spread('b', 600), series('c', 50));
    const seen = [];
    const { sink, delivered } = scriptedSink((_name, _context, { id }) => seen.push(id));
    const draining = relay({ sink });
    await draining.drain();
    // An event that has been replayed alone must find its first place again.
    await outbox.replay({ id: ids[0] });
    await draining.drain();

    seen.length = delivered.length = 0;
    assert.equal(await outbox.replay({ state: 'delivered' }), ids.length);
    await draining.drain();
    assert.deepEqual(seen.toSorted(), ids.toSorted());
    assert.deepEqual([only('a', delivered), only('c', delivered)], [series('a', 600), series('c', 50)]);
  });

  it("puts what it picks, by type or time, at the end of its aggregate's order", async (t) => {
    const { outbox, commit, write, relay, sql } = await scenario(t);
    const [old] = await commit([named('a:1'), named('a:2', { type: 'Paid' }), named('a:3')]);
    await sql("UPDATE outbox SET created_at = '2020-02-02Z' WHERE id = $1", [old]);
    await relay({ sink: scriptedSink().sink }).drain();

    await write('a:4');
    assert.equal(await outbox.replay({ type: 'Paid' }), 1);
    assert.equal(await outbox.replay({ from: '2020-01-01T00:00:00Z', to: '2021-01-01T00:00:00Z' }), 1);
    await write('a:5');
    assert((await outbox.status()).oldestPendingAgeMs < 3_600_000, 'a replayed event is as old as its replay');
    const { sink, delivered } = scriptedSink();
    await relay({ sink }).drain();
    assert.deepEqual(delivered, ['a:4', 'a:2', 'a:1', 'a:5']);
  });
});

describe('pause()', { concurrency: true }, () => {
  it('holds the relays of every process, those that start later too, until resume()', async (t) => {
    const { outbox, url, write, relay } = await scenario(t);
    const { sink, calls, deliveries } = scriptedSink();
    const running = await RelayProcess.start(t, url, { sink });
    await outbox.pause();
    await write(series('a', 3));
    const later = await RelayProcess.start(t, url, { sink });
    await until(() => [running, later].every(({ health }) => health.alive && health.reason?.code === 'PAUSED'));
    assert.deepEqual(await relay({ sink }).drain(), { delivered: 0, failed: 0, remaining: 3 });
    await later.stop();
    assert.deepEqual([calls, (await outbox.status()).paused], [[], true]);

    await outbox.resume();
    await deliveries(3);
    assert.deepEqual(calls, series('a', 3));
    await until(() => running.health.delivering);
  });

  it('resolves only once no relay will start another publish', async (t) => {
    const { outbox, write, start, sql } = await scenario(t);
    const hang = gate();
    const { sink, calls } = scriptedSink(() => hang.opened);
    await write(series('a', 200));
    const relay = await start({ sink });
    await until(() => calls.length);
    const pausing = outbox.pause();
    await until(async () => (await sql('SELECT FROM outbox_meta WHERE paused')).length);
    hang.open();
    await pausing;
    const { length } = calls;
    await relay.stop();
    assert.equal(calls.length, length);
    assert.equal((await outbox.status()).pending, 200 - length);
  });
});
