// Who has the slot, and what holds it. Several of these wait out the server's 20 seconds, so all run at once.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { RelayProcess } from '../support/faults/relay-process.mjs';
import { defer } from '../support/fixture.mjs';
import { outboxError } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { gate, NO_RETRIES, never, only, QUICK_RETRIES, scriptedSink, series } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';
import { onEachVersion, streamedTable, TABLE } from './streamed-table.mjs';

const isStreaming = (relay) => relay.health().wal.streaming;

await onEachVersion({ concurrency: true }, (server) => {
  test('a failing event holds the slot and its aggregate, and is in health(), until it succeeds', async (t) => {
    const { start, write, position, hasPassed, caughtUp } = await streamedTable(t, server);
    let broken = true;
    const { sink, calls, delivered, deliveries } = scriptedSink((name) => assert(!(broken && name === 'a:1')));
    const relay = await start(sink, QUICK_RETRIES);
    await write('a:1', 'a:2');
    const afterIt = await position();
    await write('b:1');
    await until(() => only('a', calls).length >= 10 && delivered.length > 0 && relay.health().wal.stuck.length > 0);
    assert.deepEqual([relay.health().wal.stuck, delivered, await hasPassed(afterIt)], [['a:1'], ['b:1'], false]);

    broken = false;
    await deliveries(3);
    await caughtUp();
    await until(() => relay.health().wal.stuck.length === 0);
    assert.deepEqual(delivered, ['b:1', 'a:1', 'a:2']);
  });

  test('a failing event outlasts a restart, until it is named in skip', async (t) => {
    const { start, write, caughtUp, released } = await streamedTable(t, server);
    const { sink, delivered } = scriptedSink((name) => assert.notEqual(name, 'a:1'));
    const relay = await start(sink, QUICK_RETRIES);
    await write('a:1', 'a:2');
    await until(() => relay.health().wal.stuck[0] === 'a:1');
    await relay.stop().then(released);
    await relay.start();
    await until(() => relay.health().wal.stuck[0] === 'a:1');
    await relay.stop();

    await start(sink, { source: { skip: ['a:1'] } });
    await caughtUp();
    assert.deepEqual(delivered, ['a:2']);
  });

  test('a large event that is stuck does not hold up other aggregates', async (t) => {
    const { sql, start, write, warned } = await streamedTable(t, server);
    const { sink, delivered, deliveries } = scriptedSink((name) => assert.notEqual(name, 'a:1'));
    await start(sink);
    await sql(
      `INSERT INTO events VALUES (1, 'Order', 'a', 'Large', jsonb_build_object('n', 1, 'pad', repeat('x', 8000000)))`,
    );
    await warned('HANDLER_FAILED');
    await write('b:1');
    await deliveries(1);
    assert.deepEqual(delivered, ['b:1']);
  });

  test('a stop during a drain ends both without waiting for its time-out', async (t) => {
    const { start, write, heard } = await streamedTable(t, server);
    const { sink, delivered, deliveries } = scriptedSink();
    const relay = await start(sink);
    await write('a:1');
    await deliveries(1);
    const draining = relay.drain().catch(outboxError('CLOSED'));
    await Promise.all([relay.stop({ timeoutMs: 3_600_000 }), draining]);
    assert.deepEqual([delivered, heard], [['a:1'], []]);
  });

  test('a drain ends under steady writes, also beside an event that is stuck', async (t) => {
    const { start, write } = await streamedTable(t, server);
    let [written, writing] = [0, true];
    // Each event is held until the next one is out, so the relay is never at rest.
    const { sink, calls, delivered } = scriptedSink(async (name) => {
      assert.notEqual(name, 'stuck:1');
      if (!writing) return;
      const next = `a${++written}:1`;
      await write(next);
      await until(() => calls.includes(next) || !writing);
    });
    const relay = await start(sink, NO_RETRIES);
    await write('stuck:1', 'first:1');
    const { remaining } = await relay.drain().finally(() => {
      writing = false;
    });
    assert(delivered.includes('first:1') && remaining > 0, `${remaining} remain after ${delivered}`);
    await relay.stop();
  });

  test('what a lost connection had begun to send does not go on beside its successor', async (t) => {
    const { start, write, sql, warned } = await streamedTable(t, server);
    const held = gate(t);
    const { sink, calls, delivered } = scriptedSink(() => calls.length === 1 && held.opened);
    const relay = await start(sink);
    await write(series('a', 3));
    await until(() => calls.length > 0);
    await sql('SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = current_database()');
    await warned('DATABASE_UNAVAILABLE');
    held.open();
    await until(() => delivered.includes('a:3') && isStreaming(relay));
    await relay.drain();
    assert.deepEqual(calls, ['a:1', ...series('a', 3)]);
  });

  test('a row with no id holds the slot under a name that skip takes', async (t) => {
    const schema = TABLE.replace('PRIMARY KEY', '');
    const { sql, start, write, caughtUp } = await streamedTable(t, server, { schema });
    const { sink, delivered } = scriptedSink();
    const relay = await start(sink);
    await sql(`INSERT INTO events VALUES (NULL, 'Order', 'a', 'OrderChanged', '{"n":1}')`);
    await write('a:2');
    const name = await until(() => relay.health().wal.stuck[0]);
    await relay.stop();

    await start(sink, { source: { skip: [name] } });
    await caughtUp();
    assert.deepEqual(delivered, ['a:2']);
  });

  test('a relay that cannot read on keeps its connection, and shows the WAL that it retains', async (t) => {
    const { sql, start, slots } = await streamedTable(t, server);
    let broken = true;
    const { sink, delivered, deliveries } = scriptedSink(() => assert(!broken));
    const relay = await start(sink, { retryDelayMs: 500, maxRetryDelayMs: 500 });
    const [{ active_pid: pid }] = await slots();
    // More than the relay and the sockets can hold.
    await sql(`INSERT INTO events SELECT n, 'Order', 'a', 'Large', jsonb_build_object('n', n, 'pad', repeat('x', 1000000))
               FROM generate_series(1, 40) AS n`);
    const blocked = "SELECT now() FROM pg_stat_activity WHERE pid = $1 AND wait_event = 'WalSenderWriteData'";
    await until(() => relay.health().wal.stuck.length > 0);
    const { now } = await until(async () => (await sql(blocked, [pid]))[0], 'the server to wait for the relay');
    const outlasted = `SELECT FROM pg_stat_replication WHERE pid = $1 AND reply_time > $2::timestamptz + '25 s'`;
    await until(async () => (await sql(outlasted, [pid, now])).length, "feedback beyond the server's time-out");
    const { retainedBytes, lagBytes } = relay.health().wal;
    assert(retainedBytes >= lagBytes && lagBytes > 100_000, `${retainedBytes} retained, ${lagBytes} behind`);

    broken = false;
    await deliveries(40);
    assert.deepEqual([delivered, (await slots())[0].active_pid], [series('a', 40), pid]);
  });

  test('a connection that dies in silence is noticed, reported and replaced', async (t) => {
    const { url, start, write, warned } = await streamedTable(t, server);
    const proxy = await startProxy(url);
    defer(t, () => proxy.stop());
    const { sink, delivered, deliveries } = scriptedSink();
    await start(sink, { via: proxy.url });
    assert(proxy.swallow() > 0);
    proxy.heal();
    await write('a:1');
    await warned('DATABASE_UNAVAILABLE');
    await deliveries(1);
    assert.deepEqual(delivered, ['a:1']);
  });

  test('of replicas that start together one streams, and hand-overs under load repeat nothing', async (t) => {
    const { relay, write, slots, caughtUp, heard } = await streamedTable(t, server);
    const { sink, delivered, deliveries } = scriptedSink();
    const relays = [1, 2, 3].map(() => relay(sink, { batchSize: 7 }));
    await Promise.all(relays.map((each) => each.start()));
    let [written, writing] = [0, true];
    const writer = (async () => {
      for (; writing; written += 10) {
        await write(series('a', written + 10).slice(written));
        await until(() => !writing || delivered.length > written - 100);
      }
    })();

    try {
      for (let round = 0; round < 4; round++) {
        const streaming = await until(() => relays.find(isStreaming));
        await deliveries(delivered.length + 30);
        assert.deepEqual([relays.filter(isStreaming).length, (await slots()).length], [1, 1]);
        await streaming.stop({ timeoutMs: 60_000 });
        await until(() => relays.some(isStreaming));
        await streaming.start();
      }
    } finally {
      writing = false;
      await writer;
    }
    await caughtUp();
    assert.deepEqual([delivered, heard], [series('a', written), []]);
  });

  const ENDS = { killed: (victim) => victim.kill(), frozen: (victim) => victim.freeze() };
  for (const [end, strike] of Object.entries(ENDS)) {
    for (const backfill of [false, true]) {
      test(`a replica takes over from one that is ${end} while it ${backfill ? 'backfills' : 'streams'}`, async (t) => {
        const { url, source, start, prepare, write } = await streamedTable(t, server, { source: { backfill } });
        if (!backfill) await prepare();
        await write('a:1', 'a:2');
        const hanging = scriptedSink(never);
        const victim = await RelayProcess.start(t, url, { source, sink: hanging.sink });
        await until(() => hanging.calls.length > 0);
        const { sink, delivered, deliveries } = scriptedSink();
        const heir = await start(sink);
        assert.equal(isStreaming(heir), false);

        await strike(victim);
        await write('a:3');
        await deliveries(3);
        // The second backfill has the last event, and so has the stream.
        assert.deepEqual([backfill ? [...new Set(delivered)] : delivered, isStreaming(heir)], [series('a', 3), true]);
      });
    }
  }

  test('drain does not say that nothing remains while another relay still holds events', async (t) => {
    const { start, relay, write } = await streamedTable(t, server);
    const { opened, open } = gate();
    defer(t, open);
    const { sink, calls, delivered } = scriptedSink(() => opened);
    await start(sink);
    await write('a:1');
    await until(() => calls.length > 0);
    const draining = relay(sink).drain();
    // A drain that waits for the other relay is right too, so the event is let go in the end.
    const timer = setTimeout(open, 3_000);
    defer(t, () => clearTimeout(timer));
    const claimsDone = await draining.then(
      ({ remaining }) => remaining === 0,
      () => false,
    );
    assert(!claimsDone || delivered.length === 1, 'it resolved with remaining: 0');
  });
});
