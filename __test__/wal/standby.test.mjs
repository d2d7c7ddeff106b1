// A real standby: a commit that waits for it, and its promotion.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { oldInsert } from '../support/classic-table.mjs';
import { defer, openOutbox, runSql } from '../support/fixture.mjs';
import { NEVER_POLL, outboxError } from '../support/outbox-checks.mjs';
import { scenario, scriptedSink } from '../support/scripted.mjs';
import { startPostgres } from '../support/servers/postgres.mjs';
import { until } from '../support/until.mjs';
import { insertion, serverOf, streamedTable, VERSIONS } from './streamed-table.mjs';

const primaries = await Promise.all(VERSIONS.map((version) => serverOf(version)));
const rowsOf = async (url, text) => (await runSql(url, text)).rows;
const on = (server, url) => Object.assign(new URL(url), { port: server.port }).href;

async function configure({ url }, name, value) {
  await runSql(url, `ALTER SYSTEM SET ${name} = '${value}'`);
  await runSql(url, 'SELECT pg_reload_conf()');
}

async function standbyOf(t, primary) {
  const settings = { fsync: 'off', max_connections: 300, hot_standby_feedback: 'on' };
  const standby = await startPostgres({ version: String(primary.version), standbyOf: primary, settings });
  defer(t, async () => {
    await standby.stop();
    const drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'standby'";
    const isOver = ({ code }) => code !== '55006';
    await until(() => runSql(primary.url, drop).catch(isOver));
  });
  return standby;
}

function suite(primary) {
  test('a commit that a synchronous standby holds is delivered once it is visible, with no poll', async (t) => {
    const { sql, start, reaches } = await scenario(t, primary.url);
    const standby = await standbyOf(t, primary);
    const { sink, delivered } = scriptedSink();
    const relay = await start({ source: 'wal', sink }, NEVER_POLL);
    await until(() => relay.health().wal.streaming);
    await configure(primary, 'synchronous_standby_names', 'standby');
    defer(t, () => configure(primary, 'synchronous_standby_names', ''));
    await until(async () => (await sql("SELECT FROM pg_stat_replication WHERE sync_state = 'sync'")).length);
    // Commits wait for the standby only once the checkpointer has read the setting.
    await sql('CHECKPOINT');

    await standby.halt();
    const committing = sql(oldInsert(1));
    await until(async () => (await sql("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'")).length);
    const [{ at }] = await sql('SELECT pg_current_wal_flush_lsn() AS at');
    const heardOf = 'SELECT FROM pg_replication_slots WHERE temporary AND confirmed_flush_lsn >= $1';
    await until(async () => (await sql(heardOf, [at])).length, 'the relay to read the commit');
    assert.deepEqual(delivered, []);

    await standby.start();
    await committing;
    await reaches({ pending: 0 });
    assert.deepEqual(delivered, ['a:1']);
  });

  test('a promotion loses nothing: a synchronised slot goes on, and a missing one is loud', async (t) => {
    const table = await streamedTable(t, primary);
    await table.outbox.migrate();
    await table.prepare();
    const standby = await standbyOf(t, primary);
    const via = on(standby, table.url);
    const hasFailoverSlots = primary.version >= 17;
    if (hasFailoverSlots) {
      const relay = await table.start(scriptedSink().sink);
      // The standby keeps its copy only once the slot has moved past what the standby has already given up.
      await configure(standby, 'sync_replication_slots', 'on');
      await until(async () => {
        await table.sql('SELECT pg_current_xact_id(); SELECT pg_log_standby_snapshot()');
        return (await rowsOf(via, 'SELECT FROM pg_replication_slots WHERE synced AND NOT temporary')).length;
      }, 'the slot to be synchronised');
      await relay.stop();
    }
    await table.sql(`${insertion('a:1')}; ${oldInsert(1)}`);
    await until(async () => (await rowsOf(via, 'SELECT FROM events')).length);
    await primary.crash();
    await runSql(standby.url, 'SELECT pg_promote()');
    await runSql(via, insertion('a:2'));

    const streamed = scriptedSink();
    if (!hasFailoverSlots) await assert.rejects(table.start(streamed.sink, { via }), outboxError('SLOT_LOST'));
    await (await table.start(streamed.sink, { via, source: { backfill: !hasFailoverSlots } })).drain();
    assert.deepEqual(streamed.delivered, ['a:1', 'a:2']);

    const woken = scriptedSink();
    const relay = openOutbox(t, { connectionString: via }).outbox.relay({ source: 'wal', sink: woken.sink });
    await relay.start(NEVER_POLL);
    await until(() => relay.health().wal.streaming);
    await runSql(via, oldInsert(2));
    await woken.deliveries(2);
    assert.deepEqual(woken.delivered, ['a:1', 'a:2']);
  });
}

describe('PostgreSQL', { concurrency: true }, () => {
  for (const primary of primaries) describe(String(primary.version), { concurrency: 1 }, () => suite(primary));
});
