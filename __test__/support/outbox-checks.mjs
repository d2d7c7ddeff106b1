// Small steps that many tests share.

import assert from 'node:assert/strict';
import pg from 'pg';
import { OutboxError } from 'pg-outbox-relay';
import { defer, event, runSql, uniqueName } from './fixture.mjs';
import { gate } from './gate.mjs';
import { openHandler } from './sinks/handler.mjs';
import { until } from './until.mjs';

/** So long that only a wake-up, a start or a stop can explain a delivery. */
export const NEVER_POLL = { intervalMs: 2 ** 31 - 1 };

export const idsOf = (events) => events.map(({ id }) => id);

/** For `assert.rejects` and `assert.throws`: an OutboxError with this code, whose message matches each pattern. */
export function outboxError(code, ...patterns) {
  return (error) => {
    assert(error instanceof OutboxError, error);
    assert.equal(error.code, code, `expected ${code}, not ${error.code}: ${error.message}`);
    for (const pattern of patterns) assert.match(error.message, pattern);
    return true;
  };
}

/** A connection outside any pool, so that a test that fails inside a transaction can still clean up. */
export async function openClient(t, url, driver = pg) {
  const client = new driver.Client(url).on('error', () => {});
  await client.connect();
  defer(t, () => client.end());
  return client;
}

/** A role with no rights. Make it before any database that grants it some, so that it is dropped after. */
export async function createRole(t, password = uniqueName('password')) {
  const [name, server] = [uniqueName('role'), process.env.TEST_DATABASE_URL];
  await runSql(server, `CREATE ROLE ${name} LOGIN PASSWORD ${pg.escapeLiteral(password)}`);
  defer(t, () => runSql(server, `DROP ROLE ${name}`));
  const login = (url) => Object.assign(new URL(url), { username: name, password: encodeURIComponent(password) }).href;
  return { name, password, login };
}

/** Delivers all that is due to a handler, and resolves to the events. */
export async function drainToList(outbox) {
  const { sink, received } = await openHandler();
  await outbox.relay({ sink }).drain();
  return received;
}

/** Shows that the app's connection and the relay's both work, and reach the same table. */
export async function assertRoundTrip(outbox) {
  const id = await outbox.transaction(({ enqueue }) => enqueue(event('round trip', 1)));
  assert.deepEqual(idsOf(await drainToList(outbox)), [id]);
}

/** The other sessions that meet an SQL condition, in the database that `sql` queries. */
export function sessions(sql, condition) {
  return sql(`SELECT * FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND ${condition}`);
}

export const relaySessions = (sql) => sessions(sql, "application_name LIKE 'pg-outbox-relay%'");

/** A sink whose calls do not end until `release`. Make it after its outbox, so that it lets go before that closes. */
export function heldHandler(t) {
  const calls = [];
  const { opened: released, open: release } = gate(t);
  const publish = (event, context) => {
    calls.push({ event, context });
    return released;
  };
  return { sink: { type: 'handler', publish }, calls, release, called: () => until(() => calls[0], 'a handler call') };
}

/** A round trip for `runScript`, with the settings of its environment. It prints "delivered 1". */
export const ROUND_TRIP_SCRIPT = `
  const outbox = createOutbox();
  await outbox.migrate();
  await outbox.transaction(({ enqueue }) => enqueue(${JSON.stringify(event('round trip', 1))}));
  const sink = process.env.AMQP_URL
    ? { type: 'rabbitmq', unroutable: 'drop' }
    : { type: 'handler', publish() {} };
  console.log('delivered', (await outbox.relay({ sink }).drain()).delivered);`;
