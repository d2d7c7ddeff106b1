// Much WAL: in one transaction, in many at once, in other tables, and more than the server will keep.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { RelayProcess } from '../support/faults/relay-process.mjs';
import { assertHistory } from '../support/history.mjs';
import { idsOf, openClient, outboxError } from '../support/outbox-checks.mjs';
import { range, scriptedSink, series } from '../support/scripted.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';
import { insertion, onEachVersion, streamedTable } from './streamed-table.mjs';

const MB = 2 ** 20;
/** That of polling, in failures/memory.test.mjs. */
const BUDGET_MB = 100;

/** Moves the WAL on by whole segments of 16 MB, at the cost of a few bytes each. */
async function writeElsewhere(sql, segments) {
  await sql('CREATE TABLE IF NOT EXISTS elsewhere (n int)');
  for (const n of range(segments)) await sql(`INSERT INTO elsewhere VALUES (${n}); SELECT pg_switch_wal()`);
}

// One at a time, since they measure or limit the whole server's WAL.
await onEachVersion({ concurrency: 1 }, (server) => {
  test('a transaction that is larger than the memory budget streams within it', async (t) => {
    const [count, bytes] = [25_000, 6_000];
    const { url, source, sql, prepare } = await streamedTable(t, server);
    const { sink, channel, exchange } = await openRabbitMq(t, { bindings: [] });
    // A queue that confirms each message and keeps none.
    const { queue } = await channel.assertQueue('', { exclusive: true, maxLength: 0 });
    await channel.bindQueue(queue, exchange, '#');
    await prepare();
    await sql(`INSERT INTO events SELECT n, 'Order', n, 'Large', (SELECT to_jsonb(repeat('x', ${bytes})))
               FROM generate_series(1, ${count}) AS n`);

    const relay = await RelayProcess.open(t, url, { source, sink });
    const { rss } = await relay.usage();
    assert.deepEqual(await relay.drain(), { delivered: count, failed: 0, remaining: 0 });
    const grownMb = Math.round(((await relay.usage()).peakRss - rss) / MB);
    t.diagnostic(`${grownMb} MB for a transaction of ${Math.round((count * bytes) / MB)} MB`);
    assert(grownMb < BUDGET_MB, `it grew by ${grownMb} MB`);
  });

  test('interleaved transactions lose nothing when the relay is killed in the middle of them', async (t) => {
    const { url, source, prepare, released, caughtUp } = await streamedTable(t, server);
    await prepare();
    const writers = await Promise.all(range(3).map(() => openClient(t, url)));
    const history = [];
    for (const round of range(4)) {
      for (const writer of writers) await writer.query('BEGIN');
      for (const part of range(3 * writers.length)) {
        const aggregate = `r${round}p${part}`;
        const names = series(aggregate, 40);
        await writers[part % writers.length].query(insertion(names));
        history.push(...names.map((id, n) => ({ id, aggregate, n, outcome: 'committed' })));
      }
      // The one that began first commits last.
      for (const writer of writers.toReversed()) await writer.query('COMMIT');
    }

    const received = [];
    for (const stopAt of [130, 500, 1100, Infinity]) {
      const seen = new Set(idsOf(received));
      const publish = ({ id }) => {
        if (!seen.has(id) && seen.size >= stopAt) throw new Error('No further');
        seen.add(id);
        received.push({ id });
      };
      const relay = await RelayProcess.start(t, url, { source, sink: { type: 'handler', publish }, batchSize: 50 });
      await (stopAt === Infinity ? caughtUp() : until(() => relay.health.wal?.stuck.length));
      await relay.kill().then(released);
    }
    assertHistory(history, idsOf(received), { allowDuplicates: true });
  });

  test('the slot of an idle table keeps up with 200 MB of other WAL', async (t) => {
    const { sql, start, position, hasPassed } = await streamedTable(t, server);
    const relay = await start(scriptedSink().sink);
    await writeElsewhere(sql, 13);
    const at = await position();
    // The server frees WAL up to a record of running transactions, which a checkpoint writes.
    await until(() => sql('CHECKPOINT').then(() => hasPassed(at, 'restart_lsn')), 'the slot to free the WAL');
    const { wal } = await until(() => (relay.health().wal.retainedBytes ?? Infinity) < 32 * MB && relay.health());
    assert.equal(wal.streaming, true);
  });

  test('an invalidated slot is a loud error, and a backfill mends it', async (t) => {
    const { sql, start, write, prepare, slots, warned } = await streamedTable(t, server);
    const limitWal = (to) =>
      sql(`ALTER SYSTEM SET max_slot_wal_keep_size = ${to}`).then(() => sql('SELECT pg_reload_conf()'));
    await prepare();
    await write('a:1');
    await limitWal(0);
    await until(async () => {
      await writeElsewhere(sql, 1);
      await sql('CHECKPOINT');
      return (await slots())[0].wal_status === 'lost';
    });
    await limitWal(-1);

    const { sink, delivered } = scriptedSink();
    await assert.rejects(start(sink), outboxError('SLOT_LOST', /invalidated/, /backfill/));
    const relay = await start(sink, { source: { backfill: true } });
    await warned('BACKFILL_STARTED');
    await write('a:2');
    await relay.drain();
    assert.deepEqual(delivered, ['a:1', 'a:2']);
  });
});
