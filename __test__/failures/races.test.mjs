// A row lock that the test holds stops one party in the middle of its work, while the other runs into it.

import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { PermanentError } from 'pg-outbox-relay';
import { only, QUICK_RETRIES, range, scenario, scriptedSink, series, spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const blocked = async ({ sessions }) => (await sessions("wait_event_type = 'Lock'")).length;

async function lockRow({ begin }, id) {
  const client = await begin();
  await client.query('SELECT FROM outbox WHERE id = $1 FOR UPDATE', [id]);
  return () => client.query('COMMIT');
}

/** Waits until `work` has ended, or has joined the session that is already blocked. */
async function runsInto(context, work) {
  let ended = false;
  Promise.allSettled([work]).then(() => {
    ended = true;
  });
  await until(async () => ended || (await blocked(context)) > 1);
  return ended ? 'ended' : 'waits';
}

describe('a held aggregate', { concurrency: true }, () => {
  it('stays held until its whole line is delivered, and new events join the end of it', async (t) => {
    const { outbox, write, start, reaches } = await scenario(t);
    let broken = true;
    const { sink, delivered, deliveries } = scriptedSink((name) => {
      if (broken && name === 'a:1') throw new PermanentError('no');
    });
    const all = series('a', 300);
    const [id] = await write(all.slice(0, 100));
    for (const _ of range(2)) await start({ sink, batchSize: 16 });
    await reaches({ dead: 1, waiting: 99 });
    await write(all.slice(100, 200), 'b:1');
    await reaches({ waiting: 199, pending: 199 });
    assert.deepEqual(delivered, ['b:1']);

    broken = false;
    await outbox.retry({ id });
    await deliveries(2);
    for (const name of all.slice(200)) await write(name);
    await reaches({ pending: 0 });
    assert.deepEqual(only('a', delivered), all);
  });

  for (const [action, expected] of [
    ['discard', ['a:2']],
    ['retry', ['a:1', 'a:2']],
  ]) {
    it(`is not stranded by a ${action} that races with a pass that is parking its events`, async (t) => {
      const context = await scenario(t);
      const { outbox, write, relay } = context;
      const [id] = await write('a:1');
      await relay({ sink: scriptedSink(() => Promise.reject(new PermanentError('no'))).sink }).drain();
      const release = await lockRow(context, (await write('a:2'))[0]);
      const { sink, delivered } = scriptedSink();
      const parking = relay({ sink }).drain();
      await until(() => blocked(context));

      const acting = outbox[action]({ id });
      const met = await runsInto(context, acting);
      await release();
      await parking;
      assert.deepEqual([met, await acting], ['waits', 1]);
      await relay({ sink }).drain();
      assert.deepEqual(delivered, expected);
    });
  }
});

describe('a purge', { concurrency: true }, () => {
  async function expiredEvents(t) {
    const context = await scenario(t);
    const ids = await context.write(series('a', 3));
    await context.sql("UPDATE outbox SET processed_at = now() - interval '8 days'");
    return { ...context, ...scriptedSink(), ids };
  }

  it('deletes no event that replay has counted', async (t) => {
    const context = await expiredEvents(t);
    const { outbox, relay, ids, sink, delivered } = context;
    const release = await lockRow(context, ids[2]);
    const replaying = outbox.replay({ aggregateId: 'a' });
    await until(() => blocked(context));
    const purging = relay({ sink }).drain();
    await runsInto(context, purging);
    await release();
    await purging;

    assert.equal(await replaying, 3);
    await relay({ sink }).drain();
    assert.deepEqual(delivered, series('a', 3));
  });

  it('spares a row that became pending after the purge had chosen it', async (t) => {
    const context = await expiredEvents(t);
    const { begin, relay, names, ids, sink } = context;
    const client = await begin();
    await client.query('UPDATE outbox SET processed_at = NULL WHERE id = $1', [ids[1]]);
    const purging = relay({ sink }).drain();
    await until(() => blocked(context));
    await client.query('COMMIT');
    await purging;
    assert.deepEqual(await names(), ['a:2']);
  });
});

describe("a database's default isolation level", { concurrency: true }, () => {
  for (const level of ['repeatable read', 'serializable']) {
    it(`of ${level} makes competing relays repeat nothing`, async (t) => {
      const { name, sql, write, start, heard, reaches } = await scenario(t);
      await sql(`ALTER DATABASE ${name} SET default_transaction_isolation = '${level}'`);
      // The level is checked too, since a pass meets a stale snapshot only by chance.
      await sql(`
        CREATE FUNCTION check_level() RETURNS trigger LANGUAGE plpgsql
          AS $$ BEGIN ASSERT current_setting('transaction_isolation') = 'read committed'; RETURN NULL; END $$;
        CREATE TRIGGER check_level AFTER UPDATE ON outbox EXECUTE FUNCTION check_level()`);
      const { sink, calls } = scriptedSink();
      for (const _ of range(3)) await start({ sink, batchSize: 16, ...QUICK_RETRIES }, { intervalMs: 5 });
      const all = [...series('a', 100), ...spread('b', 400)];
      await write(all);
      await reaches({ pending: 0 });
      assert.deepEqual(heard, []);
      assert.deepEqual(calls.toSorted(), all.toSorted());
      assert.deepEqual(only('a', calls), series('a', 100));
    });
  }
});
