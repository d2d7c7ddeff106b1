import assert from 'node:assert/strict';
import { test } from 'node:test';
import { event, migratedOutbox, openOutbox, openPool } from './support/fixture.mjs';
import { assertRoundTrip, outboxError } from './support/outbox-checks.mjs';

/** With a pool of one, a connection that was not given back, or came back broken, shows in the next transaction. */
async function setUp(t) {
  const { url, sql } = await migratedOutbox(t);
  await sql('CREATE TABLE orders (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
  const { outbox } = openOutbox(t, { pool: openPool(t, { connectionString: url, max: 1 }) });
  const count = 'SELECT (SELECT count(*)::int FROM orders) AS orders, (SELECT count(*)::int FROM outbox) AS events';
  const counts = async () => (await sql(count))[0];
  const assertNothingKept = async () => {
    assert.deepEqual(await counts(), { orders: 0, events: 0 });
    await assertRoundTrip(outbox);
  };
  const placeOrderAnd = (then) =>
    outbox.transaction(async (transaction) => {
      await transaction.client.query('INSERT INTO orders VALUES (1)');
      await transaction.enqueue(event(1, 1));
      return then(transaction);
    });
  return { outbox, sql, counts, assertNothingKept, placeOrderAnd };
}

test('a transaction commits the data and the event, and resolves to what its function did', async (t) => {
  const { counts, placeOrderAnd } = await setUp(t);
  assert.equal(await placeOrderAnd(() => 'result'), 'result');
  assert.deepEqual(await counts(), { orders: 1, events: 1 });
});

test("a throw rolls both back, and the caller gets the function's own error", async (t) => {
  const { assertNothingKept, placeOrderAnd } = await setUp(t);
  const declined = new Error('declined');
  await assert.rejects(
    placeOrderAnd(() => Promise.reject(declined)),
    (error) => error === declined,
  );
  await assertNothingKept();
});

test('a swallowed SQL error does not pass for a commit', async (t) => {
  const { assertNothingKept, placeOrderAnd } = await setUp(t);
  const swallowed = placeOrderAnd(({ client }) => client.query('SELECT 1/0').catch(() => {}));
  await assert.rejects(swallowed, outboxError('TRANSACTION_ABORTED'));
  await assertNothingKept();
});

test('a COMMIT or ROLLBACK is refused wherever it stands in a script', async (t) => {
  const { assertNothingKept, placeOrderAnd } = await setUp(t);
  const scripts = [
    'BEGIN; INSERT INTO orders VALUES (2); COMMIT;',
    '/* app=pay /* nested */ still */ COMMIT',
    "-- it's over\nROLLBACK",
    "SELECT 'a\\', E'\\''; END",
    'SELECT $a$ $$ $a$;abort',
    "PREPARE TRANSACTION 'x'",
  ];
  for (const script of scripts) {
    const running = placeOrderAnd(({ client }) => client.query(script));
    await assert.rejects(running, outboxError('TRANSACTION_ABORTED', /do not run COMMIT/), script);
  }
  await assertNothingKept();
});

test('the same words are let through where they end nothing', async (t) => {
  const { counts, placeOrderAnd } = await setUp(t);
  const scripts = [
    `SELECT '; COMMIT', E'\\'; COMMIT', CASE WHEN true THEN 1 END AS "; end" -- ; ROLLBACK`,
    'SAVEPOINT s; ROLLBACK TO s; ROLLBACK /* only */ WORK TO SAVEPOINT s',
    'DO $$ BEGIN PERFORM 1; END $$',
    'CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; /* done */ END',
    '/* a /* b */ ; COMMIT; */ SELECT $é$; END$é$, $a$ $A$; END $a$',
    `SELECT '${'; end'.repeat(1e6)}'`,
  ];
  await placeOrderAnd(async ({ client }) => {
    for (const script of scripts) await client.query(script);
  });
  assert.deepEqual(await counts(), { orders: 1, events: 1 });
});

test("a constraint that fails at COMMIT rejects with PostgreSQL's error, not as a duplicate event", async (t) => {
  const { assertNothingKept, placeOrderAnd } = await setUp(t);
  const error = await placeOrderAnd(({ client }) => client.query('INSERT INTO orders VALUES (1)')).catch((e) => e);
  outboxError('DATABASE_ERROR', /orders_id_key/)(error);
  assert.equal(error.cause.code, '23505');
  await assertNothingKept();
});

test('a connection that is killed mid-way rejects, and harms neither the process nor the pool', async (t) => {
  const { sql, assertNothingKept, placeOrderAnd } = await setUp(t);
  const killed = placeOrderAnd(async ({ client }) => {
    const ended = new Promise((resolve) => client.once('end', resolve));
    await sql('SELECT pg_terminate_backend($1)', [client.processID]);
    await ended;
  });
  await assert.rejects(killed, outboxError('DATABASE_UNAVAILABLE'));
  await assertNothingKept();
});

test("an enqueue that outlives its transaction cannot write into somebody else's", async (t) => {
  const { outbox, counts } = await setUp(t);
  const stale = await outbox.transaction(({ enqueue }) => enqueue);
  await outbox.transaction(() => assert.rejects(stale(event(1, 1)), outboxError('NOT_IN_TRANSACTION', /ended/)));
  assert.equal((await counts()).events, 0);
});

test('an enqueue that is not awaited still commits with its transaction', async (t) => {
  const { outbox, counts } = await setUp(t);
  await outbox.transaction(({ enqueue }) => {
    for (const n of [1, 2, 3]) enqueue(event(1, n));
  });
  assert.equal((await counts()).events, 3);
});

test("its enqueue says so when it is called like the outbox's", async (t) => {
  const { assertNothingKept, placeOrderAnd } = await setUp(t);
  const mistaken = placeOrderAnd(({ client, enqueue }) => enqueue(client, event(1, 2)));
  await assert.rejects(mistaken, outboxError('INVALID_EVENT', /takes no client/));
  await assertNothingKept();
});
