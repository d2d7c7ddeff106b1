// `source: 'wal'`: the rows of our own table stay the truth, and the WAL only wakes the relay.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { oldInsert } from '../support/classic-table.mjs';
import { runScript } from '../support/node-script.mjs';
import { NEVER_POLL } from '../support/outbox-checks.mjs';
import { named, scenario, scriptedSink, series } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';
import { onEachVersion } from './streamed-table.mjs';

const SLOTS = 'SELECT * FROM pg_replication_slots WHERE database = current_database()';

// One at a time, since a slot cannot be made while any transaction on the server is open.
await onEachVersion({ concurrency: 1 }, (server) => {
  async function listening(t) {
    const context = await scenario(t, server.url);
    const scripted = scriptedSink();
    const relay = await context.start({ source: 'wal', sink: scripted.sink }, NEVER_POLL);
    await until(() => relay.health().wal.streaming);
    return { ...context, ...scripted, relay };
  }

  test('a commit in another process, or in plain SQL, wakes the relay however long its interval', async (t) => {
    const { url, sql, delivered, deliveries, reaches } = await listening(t);
    for (let n = 1; n <= 5; n++) await sql(oldInsert(n)).then(() => deliveries(n));
    const script = `const outbox = createOutbox();
      await outbox.transaction(({ enqueue }) => enqueue(${JSON.stringify(named('a:6'))}));
      await outbox.close();`;
    await runScript(t, script, { DATABASE_URL: url });
    await reaches({ pending: 0 });
    assert.deepEqual(delivered, series('a', 6));
  });

  test('its slot is temporary and keeps up, so it cannot fill the disk', async (t) => {
    const { sql, relay } = await listening(t);
    assert.deepEqual(
      (await sql(SLOTS)).map(({ temporary }) => temporary),
      [true],
    );
    await sql('CREATE TABLE elsewhere AS SELECT generate_series(1, 10000)');
    const [{ at }] = await sql('SELECT pg_current_wal_flush_lsn() AS at');
    await until(async () => (await sql(`${SLOTS} AND confirmed_flush_lsn >= $1`, [at])).length);
    await relay.stop();
    await until(async () => (await sql(SLOTS)).length === 0);
  });

  test('it polls while an open transaction keeps it from having a slot', async (t) => {
    const { sql, start, begin } = await scenario(t, server.url);
    const blocker = await begin();
    await blocker.query('SELECT pg_current_xact_id()');
    const { sink, delivered, deliveries } = scriptedSink();
    const relay = await start({ source: 'wal', sink }, NEVER_POLL);
    for (const n of [1, 2]) await sql(oldInsert(n)).then(() => deliveries(n));
    assert.equal(relay.health().wal.streaming, false);

    await blocker.query('COMMIT');
    await until(() => relay.health().wal.streaming);
    await sql(oldInsert(3)).then(() => deliveries(3));
    assert.deepEqual(delivered, series('a', 3));
  });

  test('a relay that stopped while it waited for its slot leaves none behind', async (t) => {
    const { sql, start, begin } = await scenario(t, server.url);
    await (await begin()).query('SELECT pg_current_xact_id()');
    const relay = await start({ source: 'wal', sink: scriptedSink().sink });
    await until(async () => (await sql(SLOTS)).length > 0);
    await relay.stop();
    await until(async () => (await sql(SLOTS)).length === 0, 'the slot to go');
  });

  const LOSSES = {
    slot: `SELECT pg_terminate_backend(active_pid) FROM (${SLOTS}) AS slots`,
    publication: "DO $$ BEGIN EXECUTE (SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication); END $$",
  };
  for (const [part, lose] of Object.entries(LOSSES)) {
    test(`the loss of its ${part} loses no event, and it makes another`, async (t) => {
      const { sql, relay, warned, delivered, deliveries } = await listening(t);
      await sql(lose);
      await sql(oldInsert(1));
      await warned('WAL_UNAVAILABLE');
      await deliveries(1);
      await until(() => relay.health().wal.streaming);
      await sql(oldInsert(2)).then(() => deliveries(2));
      assert.deepEqual(delivered, series('a', 2));
    });
  }

  test('its publication does not hinder the updates and deletes of the table', async (t) => {
    const { sql, reaches } = await listening(t);
    await sql(oldInsert(1));
    await reaches({ pending: 0 });
    assert.equal((await sql('DELETE FROM outbox WHERE processed_at IS NOT NULL RETURNING id')).length, 1);
  });

  test('it shares the table with its like and with polling relays, with no repeat or reordering', async (t) => {
    const { sql, start, sink, delivered, reaches } = await listening(t);
    await Promise.all([start({ sink }, { intervalMs: 5 }), start({ source: 'wal', sink }, NEVER_POLL)]);
    for (let n = 1; n <= 100; n++) await sql(oldInsert(n));
    await reaches({ pending: 0 });
    assert.deepEqual(delivered, series('a', 100));
  });
});
