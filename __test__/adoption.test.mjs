import assert from 'node:assert/strict';
import { test } from 'node:test';
import { CLASSIC_TABLE, classicOutbox, oldInsert, runOldLoop } from './support/classic-table.mjs';
import { emptyDatabase, event, openOutbox } from './support/fixture.mjs';
import { createRole, drainToList, openClient, outboxError } from './support/outbox-checks.mjs';
import { openHandler } from './support/sinks/handler.mjs';
import { until } from './support/until.mjs';

const numbers = (events) => events.map(({ payload }) => payload.n);
const range = (from, to) => Array.from({ length: to - from + 1 }, (_, i) => from + i);

/** Events 1 to 20 were delivered years ago and 21 to 40 are pending. They are stored in another order. */
const HISTORY = `
  INSERT INTO outbox (aggregate_type, aggregate_id, type, payload, created_at, processed_at)
  SELECT 'Order', 'a', 'OrderChanged', jsonb_build_object('n', n), at, CASE WHEN n <= 20 THEN at END
  FROM generate_series(1, 40) AS n, LATERAL (SELECT timestamptz '2020-01-01' + n * interval '1 day' AS at) AS created
  ORDER BY md5(n::text)`;

function waitingStatement(sql, pattern) {
  const waiting = `SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE $1`;
  return until(async () => (await sql(waiting, [pattern]))[0], `${pattern} to wait for a lock`);
}

test('pending rows are delivered in created_at order, ahead of new ones, and delivered ones are not', async (t) => {
  const { outbox, sql, commit } = await classicOutbox(t);
  await sql(HISTORY);
  await outbox.migrate();
  await commit(event('a', 41));
  assert.deepEqual(numbers(await drainToList(outbox)), range(21, 41));
});

test('pending rows of one transaction, which share their created_at, keep their order', async (t) => {
  const { outbox, sql } = await classicOutbox(t);
  await sql(range(1, 20).map(oldInsert).join(';'));
  await outbox.migrate();
  assert.deepEqual(numbers(await drainToList(outbox)), range(1, 20));
});

test('the table is not rewritten, and its history is kept untouched until a retention is set', async (t) => {
  const { outbox, sql } = await classicOutbox(t);
  await sql(HISTORY);
  const history = () =>
    sql(`SELECT pg_relation_filenode('outbox'), ctid, id, processed_at FROM outbox
      WHERE processed_at < '2021-01-01' ORDER BY id`);
  const before = await history();

  await outbox.migrate();
  const { sink, received } = await openHandler();
  const relay = outbox.relay({ sink });
  await relay.start();
  await until(() => received.length === 20);
  await relay.stop();
  assert.equal((await outbox.status()).retentionMs, null);
  assert.deepEqual(await history(), before);

  await outbox.configure({ retentionMs: 86_400_000 });
  await relay.start();
  await until(async () => (await history()).length === 0, 'the old history to be purged');
});

test('while migrate waits for a long transaction, other writers go on', async (t) => {
  const { outbox, url, sql } = await classicOutbox(t);
  const [slow, writer] = [await openClient(t, url), await openClient(t, url)];
  await slow.query(`BEGIN; ${oldInsert(1)}`);
  const migration = outbox.migrate();

  await writer.query("SET lock_timeout = '30s'");
  for (const n of [2, 3]) {
    await waitingStatement(sql, '%ALTER TABLE%');
    await writer.query(oldInsert(n));
  }
  await slow.query('COMMIT');
  await migration;
  assert.deepEqual(numbers(await drainToList(outbox)), [1, 2, 3]);
});

test('an adoption that is interrupted while it builds an index is finished by the next migrate', async (t) => {
  const { outbox, url, sql } = await classicOutbox(t);
  await sql(HISTORY);
  // A concurrent index build waits for every older snapshot.
  const reader = await openClient(t, url);
  await reader.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
  const interrupted = assert.rejects(outbox.migrate(), outboxError('DATABASE_UNAVAILABLE'));
  const { pid } = await waitingStatement(sql, '%CREATE INDEX CONCURRENTLY%');
  await sql(oldInsert(41));
  await sql('SELECT pg_terminate_backend($1)', [pid]);
  await interrupted;
  await reader.query('COMMIT');

  const invalidIndexes = () => sql('SELECT indexrelid FROM pg_index WHERE NOT indisvalid');
  assert.equal((await invalidIndexes()).length, 1);
  await assert.rejects(drainToList(outbox), outboxError('SCHEMA_OUTDATED', /migrate\(\)/));

  await outbox.migrate();
  assert.deepEqual(await invalidIndexes(), []);
  assert.deepEqual(numbers(await drainToList(outbox)), range(21, 41));
});

test("the old writers' grants and the old loop's SQL keep working", async (t) => {
  const role = await createRole(t);
  const { outbox, url, sql } = await classicOutbox(t);
  await sql(`GRANT SELECT, INSERT, UPDATE ON outbox TO ${role.name}`);
  const old = await openClient(t, role.login(url));
  await old.query(oldInsert(1));
  await outbox.migrate();

  await old.query(oldInsert(2));
  await old.query('BEGIN');
  await outbox.enqueue(old, event('a', 3));
  await old.query('COMMIT');
  assert.deepEqual(await runOldLoop(old), [1, 2, 3]);
  assert.deepEqual(await drainToList(outbox), []);
});

test('the cut-over (migrate, pause, roll out, resume) sends every event once, in order', async (t) => {
  const { outbox, pool, url, sql } = await classicOutbox(t);
  await sql(HISTORY);
  const sentByOldLoop = await runOldLoop(pool, 5);
  await outbox.migrate();
  await outbox.pause();

  const { sink, received } = await openHandler();
  for (const n of [41, 43]) {
    const replica = openOutbox(t, { connectionString: url });
    await replica.outbox.migrate();
    const relay = replica.outbox.relay({ sink });
    await relay.start();
    await replica.commit(event('a', n));
    await sql(oldInsert(n + 1));
    await until(() => relay.health().reason?.code === 'PAUSED');
    sentByOldLoop.push(...(await runOldLoop(pool, 5)));
  }
  assert.deepEqual(received, []);

  await outbox.resume();
  await until(async () => (await outbox.status()).pending === 0, 'an empty backlog');
  assert.deepEqual([...sentByOldLoop, ...numbers(received)], range(21, 44));
});

test('varchar columns, extra ones and a schema later in the search path are no obstacle', async (t) => {
  const { name, url, sql } = await emptyDatabase(t);
  await sql(`${CLASSIC_TABLE.replaceAll(' text ', ' varchar(255) ')}; ALTER TABLE outbox ADD COLUMN tenant text;
    ${oldInsert(1)}; CREATE SCHEMA first; ALTER DATABASE ${name} SET search_path = first, public`);
  const { outbox, commit } = openOutbox(t, { connectionString: url });
  await outbox.migrate();
  await commit(event('a', 2));
  assert.deepEqual(numbers(await drainToList(outbox)), [1, 2]);
  assert.deepEqual(await sql("SELECT tablename FROM pg_tables WHERE schemaname = 'first'"), []);
});

test('a relay on a classic table says to migrate first', async (t) => {
  const { outbox } = await classicOutbox(t);
  const { sink } = await openHandler();
  await assert.rejects(outbox.relay({ sink }).start(), outboxError('SCHEMA_OUTDATED', /migrate\(\)/));
});

test('a table of another shape is left alone, and the error lists every difference', async (t) => {
  const { pool, sql } = await emptyDatabase(t);
  await sql(`CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text NOT NULL,
    payload json NOT NULL, created_at timestamptz, processed_at timestamptz, attempts int, topic text NOT NULL)`);
  const columns = () => sql("SELECT column_name FROM information_schema.columns WHERE table_schema = 'public'");
  const before = await columns();

  const differences = [
    /\bid is bigint, not uuid/,
    /aggregate_type must be NOT NULL/,
    /\btype \(text\) is missing/,
    /payload is json, not jsonb/,
    /created_at needs DEFAULT now\(\)/,
    /attempts .* rename/,
    /topic is NOT NULL/,
  ];
  await assert.rejects(openOutbox(t, { pool }).outbox.migrate(), outboxError('TABLE_MISMATCH', ...differences));
  assert.deepEqual(await columns(), before);
});
