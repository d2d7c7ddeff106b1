// Rows that are older than the slot, or that a lost slot never sent.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CLASSIC_TABLE } from '../support/classic-table.mjs';
import { RelayProcess } from '../support/faults/relay-process.mjs';
import { defer, uniqueName } from '../support/fixture.mjs';
import { outboxError } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { gate, never, scriptedSink, series } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';
import { complaintOf, insertion, onEachVersion, statementIn, streamedTable, TABLE } from './streamed-table.mjs';

const BACKFILL = { source: { backfill: true } };

/** A role that may stream, and the URL that logs in as it. */
async function streamingRole({ sql, url }) {
  const username = uniqueName('role');
  await sql(`CREATE ROLE ${username} LOGIN REPLICATION PASSWORD 'secret'; GRANT SELECT ON events TO ${username}`);
  return { role: username, via: Object.assign(new URL(url), { username, password: 'secret' }).href };
}

await onEachVersion({}, (server) => {
  test('older rows are not sent unasked, a start says so, and a later backfill sends them', async (t) => {
    const { start, write, warned } = await streamedTable(t, server);
    const { sink, delivered } = scriptedSink();
    await write('old:1');
    const first = await start(sink);
    assert.match((await warned('ROWS_NOT_SENT')).message, /backfill/);
    await write('new:1');
    await first.drain();
    await first.stop();
    assert.deepEqual(delivered, ['new:1']);

    await (await start(sink, BACKFILL)).drain();
    assert.deepEqual(new Set(delivered), new Set(['new:1', 'old:1']));
  });

  test('a backfill joins the stream with no gap or repeat, and happens once', async (t) => {
    const { start, write, heard } = await streamedTable(t, server, BACKFILL);
    const { sink, delivered } = scriptedSink();
    const names = series('a', 160);
    await write(names.slice(0, 100));
    const starting = start(sink);
    for (const name of names.slice(100, -1)) await write(name);
    const relay = await starting;
    await relay.drain();
    await relay.stop();

    await write(names.at(-1));
    await (await start(sink)).drain();
    assert.deepEqual([delivered, heard], [names, []]);
  });

  test('a backfill of the classic table sends the unprocessed rows, oldest first', async (t) => {
    const source = { table: 'outbox', columns: 'classic', backfill: true };
    const { sql, relay } = await streamedTable(t, server, { schema: CLASSIC_TABLE, source });
    await sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload, created_at, processed_at)
      SELECT 'Order', 'a', 'Changed', jsonb_build_object('n', n), to_timestamp(n), CASE n WHEN 1 THEN now() END
      FROM unnest('{4,1,2,3}'::int[]) AS n`);
    const { sink, delivered } = scriptedSink();
    assert.deepEqual(await relay(sink).drain(), { delivered: 3, failed: 0, remaining: 0 });
    assert.deepEqual(delivered, ['a:2', 'a:3', 'a:4']);
  });

  test('a backfill goes by transaction and statement, wherever the rows lie', async (t) => {
    const { sql, start } = await streamedTable(t, server, BACKFILL);
    const names = series('a', 60);
    // The small rows go into the gaps that the large ones leave in earlier pages.
    const inserts = names.map(
      (name, n) => `INSERT INTO events VALUES ('${name}', 'Order', 'a', 'Padded',
        jsonb_build_object('n', ${n + 1}, 'pad', repeat('x', ${(n * 7919) % 1900})))`,
    );
    for (const insert of inserts.slice(0, 30)) await sql(insert);
    await sql(inserts.slice(30).join(';'));
    const [{ physical }] = await sql('SELECT array_agg(id ORDER BY ctid) AS physical FROM events');
    assert.notDeepEqual(physical, names);

    const { sink, delivered } = scriptedSink();
    await (await start(sink)).drain();
    assert.deepEqual(delivered, names);
  });

  test('a backfill goes by statement across savepoints, where a timestamp shows them to be one transaction', async (t) => {
    const columns = { id: 'id', payload: 'payload', aggregateId: 'aggregateid', createdAt: 'at' };
    const schema = `${TABLE}; ALTER TABLE events ADD at timestamptz DEFAULT now()`;
    const { sql, relay } = await streamedTable(t, server, { schema, source: { columns, backfill: true } });
    await sql(`BEGIN; SAVEPOINT s; ${insertion('a:1')}; RELEASE s; ${insertion('a:2')}; COMMIT`);
    const { sink, delivered } = scriptedSink();
    await relay(sink).drain();
    assert.deepEqual(delivered, ['a:1', 'a:2']);
  });

  test('a backfill that its role may not read is refused before there is a slot, with what to grant', async (t) => {
    const table = await streamedTable(t, server, { source: { backfill: true, publication: 'own' } });
    const { role, via } = await streamingRole(table);
    const revoke = `REVOKE SELECT ON events FROM ${role}; GRANT SELECT (id, payload) ON events TO ${role}`;
    await table.sql(`${insertion('a:1')}; ${revoke}; ALTER TABLE events ENABLE ROW LEVEL SECURITY;
      CREATE PUBLICATION own FOR TABLE events; ALTER PUBLICATION own OWNER TO ${role}`);
    const { sink, delivered } = scriptedSink();
    for (const remedy of [/GRANT SELECT/, /BYPASSRLS/]) {
      const error = await table.start(sink, { via }).catch((error) => error);
      outboxError('PERMISSION_DENIED', remedy)(error);
      assert.deepEqual(await table.slots(), []);
      await table.sql(statementIn(error));
    }
    await table.relay(sink, { via }).drain();
    assert.deepEqual(delivered, ['a:1']);

    await table.sql(revoke).then(table.released);
    assert.equal(await complaintOf(table, sink, { via }), undefined, 'a backfill that is done needs no right');
  });

  test('a backfill that is killed halfway is done again, and what was inserted and deleted meanwhile is kept', async (t) => {
    const { url, sql, source, start, write, released } = await streamedTable(t, server, BACKFILL);
    await write(series('a', 10));
    const halting = scriptedSink((name) => name === 'a:6' && never());
    const victim = await RelayProcess.start(t, url, { source, sink: halting.sink });
    await halting.deliveries(5);
    await sql(`${insertion('a:11')}; DELETE FROM events WHERE id = 'a:11'`);
    await victim.kill();
    await released();

    const { sink, delivered } = scriptedSink();
    await (await start(sink)).drain();
    assert.deepEqual(delivered, series('a', 11));
  });

  test('a relay that cannot end an interrupted backfill does not quietly go on from it', async (t) => {
    const table = await streamedTable(t, server);
    await table.write('a:1');
    const { sink, calls } = scriptedSink(never);
    const relay = await table.start(sink, BACKFILL);
    await until(() => calls.length > 0);
    await relay.stop({ timeoutMs: 0 }).then(table.released);
    outboxError('SLOT_LOST', /backfill/)(await complaintOf(table, sink));
    const { via } = await streamingRole(table);
    outboxError('SLOT_LOST', /owner/)(await complaintOf(table, sink, { via, ...BACKFILL }));
  });

  test('tables that share a publication each remember their backfill', async (t) => {
    const { sql, start, write } = await streamedTable(t, server, { source: { backfill: true, publication: 'both' } });
    await write('a:1');
    await sql('CREATE TABLE others AS TABLE events; CREATE PUBLICATION "both" FOR TABLE events, others');
    const held = gate(t);
    const { sink, calls } = scriptedSink(() => held.opened);
    const relays = [await start(sink), await start(sink, { source: { table: 'others' } })];
    await until(() => calls.length === 2);
    held.open();
    for (const relay of relays) await relay.drain().then(() => relay.stop());
    for (const relay of relays) await relay.drain();
    assert.equal(calls.length, 2);
  });

  test('a backfill holds no transaction open while the sink is slow, and takes rows of any size', async (t) => {
    const { sql, start } = await streamedTable(t, server, BACKFILL);
    await sql(`INSERT INTO events
      SELECT n, 'Order', 'a', 'Padded', jsonb_build_object('n', n, 'pad', repeat('x', CASE WHEN n BETWEEN 400 AND 420 THEN 1000000 ELSE 1 END))
      FROM generate_series(1, 500) AS n`);
    const held = gate(t);
    const { sink, calls, delivered } = scriptedSink(() => held.opened);
    const relay = await start(sink);
    await until(() => calls.length > 0);
    const snapshots = `SELECT FROM pg_stat_activity
      WHERE datname = current_database() AND backend_type = 'walsender' AND backend_xmin IS NOT NULL AND state LIKE 'idle%'`;
    assert.deepEqual(await sql(snapshots), []);
    held.open();
    await relay.drain();
    assert.deepEqual(delivered, series('a', 500));
  });

  test("a wrong publication for somebody's slot is refused by name, and the slot is kept", async (t) => {
    const { sql, start, name } = await streamedTable(t, server);
    await sql('CREATE PUBLICATION theirs FOR TABLE events');
    await sql("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [name]);
    await sql(`${insertion('a:1')}; DELETE FROM events`);
    const { sink, delivered } = scriptedSink();
    const source = { slot: name, backfill: true };
    await assert.rejects(start(sink, { source }), outboxError('INVALID_OPTION', /theirs/));
    await (await start(sink, { source: { ...source, publication: 'theirs' } })).drain();
    assert.deepEqual(delivered, ['a:1']);
  });

  test('rows that row-level security hides are not left out of a backfill in silence', async (t) => {
    const table = await streamedTable(t, server, BACKFILL);
    const { role, via } = await streamingRole(table);
    await table.write('a:1', 'b:1');
    await table.sql(`ALTER TABLE events OWNER TO ${role}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
      CREATE POLICY tenant ON events USING (aggregateid = 'a'); GRANT CREATE ON DATABASE ${table.name} TO ${role}`);
    assert.match((await complaintOf(table, scriptedSink().sink, { via }))?.message ?? 'silence', /row.level security/);
  });

  test("a backfill on somebody else's publication and slot is not ignored in silence", async (t) => {
    const table = await streamedTable(t, server);
    const { via } = await streamingRole(table);
    await table.write('a:1');
    await table.prepare();
    const { sink, delivered } = scriptedSink();
    const complaint = await complaintOf(table, sink, { via, ...BACKFILL });
    assert(complaint || delivered.length === 1, 'the row was neither sent nor reported');
  });

  const LOSSES = {
    'a dropped slot': async ({ sql, slots, write }) => {
      await write('a:1');
      await sql('SELECT pg_drop_replication_slot($1)', [(await slots())[0].slot_name]);
    },
    'a dropped publication': async ({ sql, publication, write }) => {
      await sql(`DROP PUBLICATION ${await publication()}`);
      await write('a:1');
    },
    'a publication that was dropped and made again': async ({ sql, publication, write }) => {
      const name = await publication();
      await sql(`DROP PUBLICATION ${name}`);
      await write('a:1');
      await sql(`CREATE PUBLICATION ${name} FOR TABLE events`);
    },
    'a publication that was made again where warnings are turned off': async (table) => {
      await table.sql(`ALTER DATABASE ${table.name} SET client_min_messages = error`);
      await LOSSES['a publication that was dropped and made again'](table);
    },
    'a table that left its publication for a while': async ({ sql, publication, write }) => {
      await sql(`ALTER PUBLICATION ${await publication()} DROP TABLE events`);
      await write('a:1');
      await sql(`ALTER PUBLICATION ${await publication()} ADD TABLE events`);
    },
  };
  for (const [loss, cause] of Object.entries(LOSSES)) {
    test(`${loss} is a loud error at every start, until a backfill mends it`, async (t) => {
      const table = await streamedTable(t, server);
      await table.prepare();
      await cause(table);
      const { sink, delivered, deliveries } = scriptedSink();
      for (let round = 0; round < 2; round++) {
        outboxError('SLOT_LOST', /backfill/)((await complaintOf(table, sink)) ?? 'there was no complaint');
        await table.released();
      }
      await table.start(sink, BACKFILL);
      await deliveries(1);
      await table.write('a:2');
      await until(() => delivered.includes('a:2'));
      assert.deepEqual([...new Set(delivered)], ['a:1', 'a:2']);
    });
  }

  test('a relay that has seen a broken slot takes over the one that replaced it', async (t) => {
    const table = await streamedTable(t, server);
    await table.prepare();
    await LOSSES['a publication that was dropped and made again'](table);
    const proxy = await startProxy(table.url);
    defer(t, () => proxy.stop());
    const { sink, delivered, deliveries } = scriptedSink();
    const witness = await table.start(sink, { via: proxy.url });
    await table.warned('SLOT_LOST');

    proxy.refuse();
    await table.released();
    const successor = table.relay(sink);
    await successor.dropSlot();
    await successor.start();
    proxy.heal();
    await until(() => witness.health().delivering, 'the first relay to stand by');
    await successor.stop();
    await table.write('a:2');
    await deliveries(1);
    assert.deepEqual(delivered, ['a:2']);
  });

  test('a publication that is dropped under a running relay is loud, and mended if backfill is on', async (t) => {
    for (const backfill of [false, true]) {
      const { sql, start, write, publication, warned } = await streamedTable(t, server, { source: { backfill } });
      const { sink, delivered, deliveries } = scriptedSink();
      const relay = await start(sink);
      await relay.drain();
      await sql(`DROP PUBLICATION ${await publication()}`);
      await write('a:1');
      await warned(backfill ? 'BACKFILL_STARTED' : 'SLOT_LOST');
      await (backfill ? deliveries(1) : until(() => relay.health().reason?.code === 'SLOT_LOST'));
      assert.deepEqual(delivered, backfill ? ['a:1'] : []);
    }
  });

  test('a table that leaves its publication under a running relay is reported', async (t) => {
    const { sql, start, publication } = await streamedTable(t, server);
    const relay = await start(scriptedSink().sink);
    await sql(`ALTER PUBLICATION ${await publication()} DROP TABLE events`);
    const { code } = await until(() => relay.health().reason);
    assert.match(code, /WAL_UNAVAILABLE|SLOT_LOST/);
  });
});
