import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { test } from 'node:test';
import pg from 'pg';
import oldPg from 'pg-8.7';
import { enqueue } from 'pg-outbox-relay';
import { defer, event, migratedOutbox, openOutbox } from './support/fixture.mjs';
import {
  assertRoundTrip,
  createRole,
  drainToList,
  idsOf,
  NEVER_POLL,
  openClient,
  outboxError,
} from './support/outbox-checks.mjs';
import { openHandler } from './support/sinks/handler.mjs';
import { until } from './support/until.mjs';

const DRIVERS = { pg, 'pg 8.7': oldPg };
const UUID_V7 = /^[\da-f]{8}-[\da-f]{4}-7[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/;

// What runs to its end first, what is sent just ahead of enqueue with no await, and the code that refuses it.
const CONNECTION_STATES = [
  ['on a new connection', '', '', 'NOT_IN_TRANSACTION'],
  ['after BEGIN', 'BEGIN', ''],
  ['after COMMIT', 'BEGIN; COMMIT', '', 'NOT_IN_TRANSACTION'],
  ['behind an un-awaited BEGIN', '', 'BEGIN'],
  ['behind an un-awaited statement in a transaction', 'BEGIN', 'SELECT 1'],
  ['behind an un-awaited statement outside one', '', 'SELECT 1', 'NOT_IN_TRANSACTION'],
  ['behind an un-awaited COMMIT', 'BEGIN', 'COMMIT', 'NOT_IN_TRANSACTION'],
  ['behind an un-awaited ROLLBACK', 'BEGIN', 'ROLLBACK', 'NOT_IN_TRANSACTION'],
  ['after a failed statement', 'BEGIN; SELECT 1/0', '', 'TRANSACTION_ABORTED'],
  ['behind an un-awaited failing statement', 'BEGIN', 'SELECT 1/0', 'TRANSACTION_ABORTED'],
];

for (const [version, driver] of Object.entries(DRIVERS)) {
  test(`with ${version}, enqueue writes only inside a transaction`, async (t) => {
    const { outbox, url, sql } = await migratedOutbox(t);
    const written = (aggregate) => sql('SELECT id FROM outbox WHERE aggregate_id = $1 ORDER BY seq', [aggregate]);

    for (const [name, awaited, unawaited, refusal] of CONNECTION_STATES) {
      await t.test(`${name}: ${refusal ?? 'written'}`, async (t) => {
        const client = await openClient(t, url, driver);
        const ids = [];
        // The second round meets a connection that enqueue already knows.
        for (const events of [event(name, 1), [event(name, 2), event(name, 3)]]) {
          if (awaited) await client.query(awaited).catch(() => {});
          const ahead = unawaited && client.query(unawaited).catch(() => {});
          const result = outbox.enqueue(client, events);
          if (refusal) await assert.rejects(result, outboxError(refusal));
          else ids.push(await result);
          await ahead;
          await client.query('COMMIT');
        }
        assert.deepEqual(idsOf(await written(name)), ids.flat());
      });
    }

    for (const [end, count] of Object.entries({ COMMIT: 1, ROLLBACK: 0 })) {
      await t.test(`an un-awaited enqueue shares the fate of the ${end} behind it`, async (t) => {
        const client = await openClient(t, url, driver);
        await Promise.all([client.query('BEGIN'), outbox.enqueue(client, event(end, 1)), client.query(end)]);
        assert.equal((await written(end)).length, count);
      });
    }

    await t.test('a pool is refused, even after BEGIN', async (t) => {
      const pool = new driver.Pool({ connectionString: url, max: 1 });
      defer(t, () => pool.end());
      await pool.query('BEGIN');
      await assert.rejects(outbox.enqueue(pool, event('pool', 1)), outboxError('NOT_IN_TRANSACTION', /pool/));
      await pool.query('COMMIT');
      assert.deepEqual(await written('pool'), []);
    });
  });
}

test('a pool of pg 8.7 serves an outbox, and its commits wake the relay', async (t) => {
  const { url } = await migratedOutbox(t);
  const pool = new oldPg.Pool({ connectionString: url });
  defer(t, () => pool.end());
  const { outbox, commit } = openOutbox(t, { pool });
  await assertRoundTrip(outbox);

  const { sink, received } = await openHandler();
  await outbox.relay({ sink }).start(NEVER_POLL);
  for (const n of [1, 2, 3]) {
    await commit(event('a', n));
    await until(() => received.length === n);
  }
});

test('what is not a client is refused', async () => {
  for (const client of [undefined, {}, event('a', 1), Promise.resolve()]) {
    await assert.rejects(enqueue(client, event('a', 1)), outboxError('NOT_IN_TRANSACTION', /not a database client/));
  }
});

test("the module's enqueue writes to the default table with no set-up", async (t) => {
  const { outbox, url } = await migratedOutbox(t);
  const client = await openClient(t, url);
  await client.query('BEGIN');
  const one = await enqueue(client, event('a', 1));
  const many = await enqueue(client, [event('a', 2), event('a', 3)]);
  await client.query('COMMIT');
  assert.deepEqual(idsOf(await drainToList(outbox)), [one, ...many]);
});

test('a list of any length is one statement, and its ids come back in order', async (t) => {
  const { outbox, sql, commit } = await migratedOutbox(t);
  assert.deepEqual(await commit([]), []);
  // More values than PostgreSQL takes as parameters.
  const events = Array.from({ length: 15_000 }, (_, n) => event('a', n));
  const ids = await outbox.transaction(({ enqueue }) => enqueue(events));

  const rows = await sql("SELECT id, (payload->>'n')::int AS n, cmin::text FROM outbox ORDER BY seq");
  assert(rows.length === events.length && rows.every((row, n) => row.id === ids[n] && row.n === n));
  assert.equal(new Set(rows.map(({ cmin }) => cmin)).size, 1);
});

test('an id is a UUIDv7 of the present moment, unless one is given', async (t) => {
  const { outbox, commit } = await migratedOutbox(t);
  const given = randomUUID();
  const before = Date.now();
  const ids = await commit([event('a', 1), event('a', 2, { id: given.toUpperCase() })]);

  assert.match(ids[0], UUID_V7);
  const madeAt = Number.parseInt(ids[0].replace('-', '').slice(0, 12), 16);
  assert(before <= madeAt && madeAt <= Date.now());
  assert.equal(ids[1], given);
  assert.deepEqual(idsOf(await drainToList(outbox)), ids);
});

test('an id that is already there is an error that names it', async (t) => {
  const { sql, commit } = await migratedOutbox(t);
  const id = await commit(event('a', 1));
  await assert.rejects(commit([event('a', 2), event('a', 3, { id })]), outboxError('DUPLICATE_ID', new RegExp(id)));
  assert.deepEqual(await sql('SELECT payload FROM outbox'), [{ payload: { n: 1 } }]);
});

test("a clash in a unique index of the user's own is not called a duplicate id", async (t) => {
  const role = await createRole(t);
  const { url, sql, commit } = await migratedOutbox(t);
  await sql(`CREATE UNIQUE INDEX once_each ON outbox (aggregate_id); GRANT INSERT ON outbox TO ${role.name}`);
  const id = await commit(event('a', 1));
  // A role that may only insert is not told the key.
  for (const write of [commit, openOutbox(t, { connectionString: role.login(url) }).commit]) {
    await assert.rejects(write(event('a', 2)), outboxError('DATABASE_ERROR', /once_each/));
    await assert.rejects(write(event('b', 1, { id })), outboxError('DUPLICATE_ID'));
  }
});

test('a database that has become read-only is an outage, as it is for the relay', async (t) => {
  const { outbox } = await migratedOutbox(t);
  const write = outbox.transaction(async ({ client, enqueue }) => {
    await client.query('SET TRANSACTION READ ONLY');
    await enqueue(event('a', 1));
  });
  await assert.rejects(write, outboxError('DATABASE_UNAVAILABLE', /read-only/));
});

test('an aggregate id may be a string, a number or a bigint', async (t) => {
  const { sql, commit } = await migratedOutbox(t);
  await commit(['007', 0, -7, 2n ** 64n].map((id) => event(id, 1)));
  const stored = await sql('SELECT aggregate_id AS id FROM outbox ORDER BY seq');
  assert.deepEqual(idsOf(stored), ['007', '0', '-7', '18446744073709551616']);
});

test('enqueue goes on after DISCARD ALL has dropped its prepared statement', async (t) => {
  const { pool, outbox } = await migratedOutbox(t);
  const client = await pool.connect();
  defer(t, () => client.release());
  for (const round of [1, 2]) {
    await client.query('BEGIN');
    for (const n of [1, 2, 3]) await outbox.enqueue(client, event(round, n));
    await client.query('COMMIT');
    assert.equal((await client.query('SELECT FROM pg_prepared_statements')).rowCount, 1);
    await client.query('DISCARD ALL');
  }
  assert.equal((await outbox.status()).pending, 6);
});
