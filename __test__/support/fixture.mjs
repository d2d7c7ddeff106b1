// A database of its own for each test, and an outbox on it. All of it is gone when the test ends.

import { randomBytes } from 'node:crypto';
import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';
import { until } from './until.mjs';

const cleanups = new WeakMap();

/** Like `t.after`, but in reverse order, so that what was opened last is closed first. */
export function defer(t, cleanup) {
  if (!cleanups.has(t)) {
    cleanups.set(t, []);
    t.after(async () => {
      for (const each of cleanups.get(t).reverse()) await each();
    });
  }
  cleanups.get(t).push(cleanup);
}

export const uniqueName = (prefix) => `${prefix}_${randomBytes(6).toString('hex')}`;

/** Runs one script on a connection of its own. */
export async function runSql(url, sql) {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  return client.query(sql).finally(() => client.end());
}

export function openPool(t, options) {
  const pool = new pg.Pool(options).on('error', () => {});
  defer(t, () => pool.end());
  return pool;
}

export async function emptyDatabase(t, serverUrl = process.env.TEST_DATABASE_URL) {
  const name = uniqueName('test');
  await runSql(serverUrl, `CREATE DATABASE ${name}`);
  // A server that the test has stopped takes its databases with it.
  defer(t, () => runSql(serverUrl, `DROP DATABASE ${name} WITH (FORCE)`).catch(() => {}));
  const url = Object.assign(new URL(serverUrl), { pathname: name }).href;
  const pool = openPool(t, { connectionString: url });
  return { name, url, pool, sql: async (text, values) => (await pool.query(text, values)).rows };
}

/** An outbox whose warnings are collected instead of printed. */
export function openOutbox(t, options) {
  const warnings = [];
  const outbox = createOutbox({ logger: { warn: (line) => warnings.push(line) }, ...options });
  defer(t, () => outbox.close());
  return { outbox, warnings, commit: (events) => outbox.transaction(({ enqueue }) => enqueue(events)) };
}

export async function migratedOutbox(t, serverUrl) {
  const database = await emptyDatabase(t, serverUrl);
  const opened = openOutbox(t, { pool: database.pool });
  // A machine that stalls can miss the deadline of a login.
  const unlessSilent = (error) => (/no answer within/.test(error.message) ? false : Promise.reject(error));
  await until(() => opened.outbox.migrate().then(() => true, unlessSilent), 'the migration');
  return { ...database, ...opened };
}

/** The nth event of an aggregate. */
export function event(aggregateId, n, fields) {
  return { aggregateType: 'Order', aggregateId, type: 'OrderChanged', payload: { n }, ...fields };
}
