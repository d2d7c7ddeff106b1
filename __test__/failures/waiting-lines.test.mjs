import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { PermanentError } from 'pg-outbox-relay';
import { defer, event, migratedOutbox } from '../support/fixture.mjs';
import { gate } from '../support/gate.mjs';
import { until } from '../support/until.mjs';

const named = (name, aggregateId = 1) => event(aggregateId, 0, { type: name });

async function relayed(t, behave, options) {
  const fixture = await migratedOutbox(t);
  const calls = [];
  const publish = (each, context) => {
    calls.push(each.type);
    return behave(each.type, context);
  };
  const relay = fixture.outbox.relay({ sink: { type: 'handler', publish }, ...options });
  const settled = (wanted) =>
    until(async () => {
      const status = await fixture.outbox.status();
      return Object.entries(wanted).every(([state, count]) => status[state] === count);
    }, JSON.stringify(wanted));
  return { ...fixture, calls, relay, settled };
}

/** Enqueues an event that draws its number now, and returns the function that commits it. */
async function lateCommit(t, { pool, outbox }, late) {
  const client = await pool.connect();
  defer(t, () => client.release());
  await client.query('BEGIN');
  await outbox.enqueue(client, late);
  return () => client.query('COMMIT');
}

describe('a waiting line', { concurrency: true }, () => {
  it('keeps its dead head when an earlier number commits late, and then goes on in order', async (t) => {
    let broken = true;
    const fixture = await relayed(t, (type) => broken && type === 'head' && Promise.reject(new PermanentError('no')));
    const { outbox, relay, commit, calls, settled } = fixture;
    const commitLate = await lateCommit(t, fixture, named('late'));
    await commit(named('head'));
    await relay.drain();
    await commitLate();
    await commit(named('last'));
    // The second drain sweeps for lines without a head.
    await relay.drain();
    await relay.drain();
    assert.deepEqual(calls, ['head']);
    await settled({ dead: 1, waiting: 2 });

    broken = false;
    await outbox.retry({ state: 'dead' });
    await relay.drain();
    assert.deepEqual(calls, ['head', 'head', 'late', 'last']);
  });

  it('does not send an event in flight again when an operator retries it', async (t) => {
    const { opened: slow, open: finish } = gate();
    const behave = (_, { attempt }) => (attempt === 1 ? Promise.reject(new Error('no')) : slow);
    const { outbox, relay, commit, calls, settled, sql } = await relayed(t, behave, { retryDelayMs: 1 });
    defer(t, finish);
    await relay.start();
    await commit(named('slow'));
    await until(async () => (await sql('SELECT FROM outbox WHERE in_flight')).length === 1);

    assert.equal(await outbox.retry({ state: 'retrying' }), 0);
    finish();
    await settled({ pending: 0 });
    assert.deepEqual(calls, ['slow', 'slow']);
  });
});

describe('no event is starved', { concurrency: true }, () => {
  it('by large events in another lane', async (t) => {
    const { relay, commit, calls } = await relayed(t, () => {});
    await commit(Array.from({ length: 60 }, (_, n) => event('large', n, { payload: 'x'.repeat(700_000) })));
    await commit(['a', 'b', 'c'].map((aggregateId) => named('small', aggregateId)));
    await relay.drain();
    assert(calls.lastIndexOf('small') < 45, `the last small event was number ${calls.lastIndexOf('small')}`);
  });

  it('by a burst of scheduled events', async (t) => {
    const fixture = await relayed(t, () => {});
    await fixture.sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload, deliver_at)
      SELECT 'Order', n, 'scheduled', '{}', now() FROM generate_series(1, 30000) AS n`);
    // While its last row is locked, the burst cannot have joined the order as a whole.
    const holder = await fixture.pool.connect();
    try {
      await holder.query('BEGIN; SELECT FROM outbox ORDER BY seq DESC LIMIT 1 FOR UPDATE');
      await fixture.relay.start();
      await until(() => fixture.calls.length > 0, 'a delivery');
      const [{ count }] = await fixture.sql('SELECT count(*)::int FROM outbox WHERE deliver_at IS NOT NULL');
      assert(count > 0, 'delivery began only after the whole burst had joined the order');
    } finally {
      holder.release(true);
    }
    await fixture.relay.stop({ timeoutMs: 0 });
  });

  it('by a row that a foreign key keeps from being deleted on confirm', async (t) => {
    const { outbox, relay, commit, sql, settled } = await relayed(t, () => sleep(1));
    await outbox.configure({ retentionMs: 0 });
    const [id] = await commit([named('referred'), named('other', 2)]);
    await sql(`CREATE TABLE audit (id uuid REFERENCES outbox); INSERT INTO audit VALUES ('${id}')`);
    await relay.start();
    await settled({ pending: 0 });
    assert.equal((await outbox.list({ id }))[0].state, 'delivered');
  });
});

it('an action refuses a filter field without a value, instead of matching every event', async (t) => {
  const { outbox, commit } = await migratedOutbox(t);
  await commit(named('kept'));
  await assert.rejects(outbox.discard({ state: 'pending', id: null }), { message: /id has no value/ });
  await assert.rejects(outbox.replay({ type: 'a', from: undefined }), { message: /from has no value/ });
  await assert.rejects(outbox.inbox.discard({ state: 'dead', queue: undefined }), { message: /queue has no value/ });
  assert.equal((await outbox.status()).pending, 1);
});
