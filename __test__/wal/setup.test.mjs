// What a first start makes and needs, and the calls beside `start`.

import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { defer, runSql, uniqueName } from '../support/fixture.mjs';
import { openClient, outboxError } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { NO_RETRIES, QUICK_RETRIES, scriptedSink } from '../support/scripted.mjs';
import { makeCertificates } from '../support/servers/certificates.mjs';
import { until } from '../support/until.mjs';
import { insertion, onEachVersion, statementIn, streamedTable, TABLE } from './streamed-table.mjs';

const files = await makeCertificates();
const hba = [
  'hostssl all tls_only 127.0.0.1/32 scram-sha-256',
  'host all tls_only 127.0.0.1/32 reject',
  'host all by_md5 127.0.0.1/32 md5',
  'host all all 127.0.0.1/32 scram-sha-256',
];
const loginAs = (url, username) => Object.assign(new URL(url), { username, password: 'secret' }).href;

/** Resolves to the error of a start that must be refused. */
async function refusal(starting, code) {
  const error = await starting.then(
    () => assert.fail('it started'),
    (error) => error,
  );
  outboxError(code)(error);
  return error;
}

// One at a time, since a test restarts the server.
await onEachVersion({ concurrency: 1, tls: files.server, hba }, (server) => {
  test('a start makes a publication of inserts and a lasting slot, a failover slot where there are such', async (t) => {
    for (const backfill of [false, true]) {
      const { start, sql, slots } = await streamedTable(t, server, { source: { backfill } });
      const relay = await start(scriptedSink().sink);
      await relay.drain();
      const made = (await slots()).map(({ plugin, temporary, failover }) => [plugin, temporary, failover]);
      assert.deepEqual(made, [['pgoutput', false, server.version >= 17 || undefined]]);
      const actions = await sql('SELECT pubinsert, pubupdate, pubdelete FROM pg_publication');
      assert.deepEqual(actions, [{ pubinsert: true, pubupdate: false, pubdelete: false }]);
    }
  });

  test('each missing right is answered with the statement that grants it', async (t) => {
    const { url, sql, start, write } = await streamedTable(t, server);
    const role = uniqueName('Role');
    await sql(`CREATE ROLE "${role}" LOGIN PASSWORD 'secret'`);
    const { sink, deliveries, delivered } = scriptedSink();
    const attempt = () => start(sink, { via: loginAs(url, role) });

    for (const [code, statement] of [
      ['PERMISSION_DENIED', /^ALTER ROLE/],
      ['PERMISSION_DENIED', /^CREATE PUBLICATION/],
      // A role that cannot mark the publication cannot tell a first start from a lost slot.
      ['SLOT_LOST', /^SELECT pg_create_logical_replication_slot/],
    ]) {
      const remedy = statementIn(await refusal(attempt(), code));
      assert.match(remedy, statement);
      await sql(remedy);
    }
    await attempt();
    await write('a:1');
    await deliveries(1);
    assert.deepEqual(delivered, ['a:1']);
  });

  test('a wal_level that is too low is answered with the statement that raises it', async (t) => {
    const { start, write, outbox } = await streamedTable(t, server);
    await outbox.migrate();
    const restartAfter = (statement) => runSql(server.url, statement).then(server.halt).then(server.start);
    await runSql(server.url, 'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
    await restartAfter('ALTER SYSTEM SET wal_level = replica');
    const { sink, deliveries, delivered } = scriptedSink();
    const woken = await refusal(outbox.relay({ source: 'wal', sink }).start(), 'WAL_UNAVAILABLE');
    const streamed = await refusal(start(sink), 'WAL_UNAVAILABLE');
    assert.equal(statementIn(woken), statementIn(streamed));

    await restartAfter(statementIn(streamed));
    await start(sink);
    await write('a:1');
    await deliveries(1);
    assert.deepEqual(delivered, ['a:1']);
  });

  test('an event that is stuck does not keep the server from shutting down', async (t) => {
    const { start, write } = await streamedTable(t, server);
    let broken = true;
    const { sink, calls, deliveries } = scriptedSink(() => assert(!broken));
    await start(sink, QUICK_RETRIES);
    await write('a:1');
    await until(() => calls.length > 0);
    await server.halt();
    assert.equal(existsSync(join(server.dataDir, 'postmaster.pid')), false, 'it had to be killed');

    broken = false;
    await server.start();
    await deliveries(1);
  });

  test('a server that would take the relay for a synchronous standby is refused, and left', async (t) => {
    const { start, outbox, slots } = await streamedTable(t, server);
    await outbox.migrate();
    const { sink } = scriptedSink();
    const woken = outbox.relay({ source: 'wal', sink });
    await Promise.all([start(sink), woken.start()]);
    await until(() => woken.health().wal.streaming);

    const configure = (change) =>
      runSql(server.url, `ALTER SYSTEM ${change}`).then(() => runSql(server.url, 'SELECT pg_reload_conf()'));
    defer(t, () => configure('RESET synchronous_standby_names'));
    await configure("SET synchronous_standby_names = 'ANY 1 (*)'");
    await until(async () => (await slots()).every(({ active }) => !active), 'both relays to leave');
    assert.match((await refusal(start(sink), 'WAL_UNAVAILABLE')).message, /synchronous_standby_names/);
  });

  test('a partition that is not logged is reported, also when it is attached under a running relay', async (t) => {
    const { sql, start, warned } = await streamedTable(t, server, { schema: `${TABLE} PARTITION BY RANGE (id)` });
    await start(scriptedSink().sink);
    await sql('CREATE UNLOGGED TABLE part PARTITION OF events DEFAULT');
    assert.match((await warned('WAL_UNAVAILABLE')).message, /logged/);
  });

  test('a createdAt that is no time is refused', async (t) => {
    const columns = { id: 'id', payload: 'payload', createdAt: 'type' };
    const { start } = await streamedTable(t, server, { source: { columns } });
    assert.match((await refusal(start(scriptedSink().sink), 'INVALID_OPTION')).message, /timestamp/);
  });

  test('a relay that stands by learns at its start that it lacks the right to take over', async (t) => {
    const { url, sql, start } = await streamedTable(t, server);
    const [role, { sink }] = [uniqueName('role'), scriptedSink()];
    await sql(`CREATE ROLE ${role} LOGIN PASSWORD 'secret'`);
    await start(sink);
    assert.match(
      statementIn(await refusal(start(sink, { via: loginAs(url, role) }), 'PERMISSION_DENIED')),
      /REPLICATION/,
    );
  });

  test('a publication that leaves the inserts out is answered with the statements that mend it', async (t) => {
    const { sql, start, write } = await streamedTable(t, server, {
      schema: `${TABLE} PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF events DEFAULT;
               CREATE PUBLICATION theirs WITH (publish = 'update')`,
      source: { publication: 'theirs' },
    });
    const { sink, deliveries, delivered } = scriptedSink();
    for (let n = 0; n < 3; n++) await sql(statementIn(await refusal(start(sink), 'WAL_UNAVAILABLE')));
    await start(sink);
    await write('a:1');
    await deliveries(1);
    assert.deepEqual(delivered, ['a:1']);
  });

  test('a slot with two_phase is answered with the statement that copies it, and the copy has its rows', async (t) => {
    const { name, sql, start, write } = await streamedTable(t, server, {
      schema: `${TABLE}; CREATE PUBLICATION theirs FOR TABLE events`,
      source: { publication: 'theirs' },
    });
    await sql("SELECT pg_create_logical_replication_slot($1, 'pgoutput', false, true)", [name]);
    await sql(`BEGIN; ${insertion('undone:1')}; PREPARE TRANSACTION '${name}'`);
    await sql(`ROLLBACK PREPARED '${name}'`);
    await write('a:1');
    const { sink, delivered } = scriptedSink();
    await sql(statementIn(await refusal(start(sink, { source: { slot: name } }), 'INVALID_OPTION')));
    await (await start(sink, { source: { slot: `${name}_copy` } })).drain();
    assert.deepEqual(delivered, ['a:1']);
  });

  for (const backfill of [false, true]) {
    test(`a first start that is stopped while its slot waits leaves none, with backfill: ${backfill}`, async (t) => {
      const { url, relay, write, slots, heard } = await streamedTable(t, server, { source: { backfill } });
      await write('old:1');
      const writer = await openClient(t, url);
      await writer.query('BEGIN; SELECT pg_current_xact_id()');
      const { sink, delivered } = scriptedSink();
      const job = relay(sink);
      async function interrupt() {
        const starting = job.start().catch(() => {});
        await until(async () => (await slots()).length > 0);
        await job.stop().then(() => starting);
      }
      await interrupt();
      assert.equal(await job.dropSlot(), false);
      await until(async () => (await slots()).length === 0, 'the server to give the slot up', 5000);

      await interrupt();
      await writer.query('COMMIT');
      await job.start();
      await job.drain();
      assert.deepEqual(
        [delivered, heard.map(({ code }) => code)],
        backfill ? [['old:1'], []] : [[], ['ROWS_NOT_SENT']],
      );
    });
  }

  test('a slot that the server made after its relay had left is still warned of, once', async (t) => {
    const table = await streamedTable(t, server);
    await table.write('old:1');
    const writer = await openClient(t, table.url);
    await writer.query('BEGIN; SELECT pg_current_xact_id()');
    const job = table.relay(scriptedSink().sink);
    const starting = job.start().catch(() => {});
    const { slot_name } = await until(async () => (await table.slots())[0]);
    await job.stop().then(() => starting);
    await until(async () => (await table.slots()).length === 0);
    await writer.query('COMMIT');
    await table.sql("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [slot_name]);

    for (let round = 0; round < 2; round++) await job.drain().then(table.released);
    assert.deepEqual(
      table.heard.map(({ code }) => code),
      ['ROWS_NOT_SENT'],
    );
  });

  test('the stream logs in over verified TLS, and by md5', async (t) => {
    const { url, sql, start, write } = await streamedTable(t, server);
    await sql(`CREATE ROLE tls_only LOGIN SUPERUSER PASSWORD 'secret';
               SET LOCAL password_encryption = md5; CREATE ROLE by_md5 LOGIN SUPERUSER PASSWORD 'secret'`);
    const { sink, delivered } = scriptedSink();
    const trusting = (ca) => `${loginAs(url, 'tls_only')}?sslmode=verify-full&sslrootcert=${ca}`;
    await assert.rejects(start(sink, { via: trusting(files.otherCa) }), /certificate/i);

    for (const [n, via] of [trusting(files.ca), loginAs(url, 'by_md5')].entries()) {
      const relay = await start(sink, { via });
      const links = await sql('SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)');
      assert.deepEqual(links, [{ ssl: n === 0 }]);
      await write(`a:${n}`);
      await relay.drain();
      await relay.stop();
    }
    assert.deepEqual(delivered, ['a:0', 'a:1']);
  });

  test('drain needs no start, sends what has committed once, and counts what is held', async (t) => {
    const { relay, prepare, write } = await streamedTable(t, server);
    await prepare();
    const { sink, delivered } = scriptedSink((name) => assert.notEqual(name, 'b:1'));
    const job = relay(sink, NO_RETRIES);
    await write('a:1', 'a:2');
    assert.deepEqual(await job.drain(), { delivered: 2, failed: 0, remaining: 0 });
    assert.deepEqual(await job.drain(), { delivered: 0, failed: 0, remaining: 0 });
    await write('b:1', 'b:2', 'a:3');
    assert.deepEqual(await job.drain(), { delivered: 1, failed: 1, remaining: 2 });
    assert.deepEqual(delivered, ['a:1', 'a:2', 'a:3']);
  });

  test('drain rejects while the database is away', async (t) => {
    const { url, relay } = await streamedTable(t, server);
    const proxy = await startProxy(url);
    defer(t, () => proxy.stop());
    proxy.refuse();
    await assert.rejects(relay(scriptedSink().sink, { via: proxy.url }).drain(), outboxError('DATABASE_UNAVAILABLE'));
  });

  test('dropSlot refuses a slot in use, drops a free one, and makes the next start a first one', async (t) => {
    const { start, slots, write, warned, released } = await streamedTable(t, server);
    const { sink, delivered } = scriptedSink();
    const relay = await start(sink);
    await assert.rejects(relay.dropSlot(), outboxError('INVALID_OPTION', /in use/));
    await relay.stop().then(released);
    await write('a:1');
    assert.deepEqual([await relay.dropSlot(), await relay.dropSlot(), await slots()], [true, false, []]);

    await relay.start();
    await warned('ROWS_NOT_SENT');
    await write('a:2');
    await relay.drain();
    assert.deepEqual(delivered, ['a:2']);
  });
});
