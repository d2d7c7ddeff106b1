// Whatever settings work for pg work for the relay's own connections, with the same meaning.

import assert from 'node:assert/strict';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { inspect } from 'node:util';
import pg from 'pg';
import { defer, emptyDatabase, migratedOutbox, openOutbox, openPool } from './support/fixture.mjs';
import { runScript } from './support/node-script.mjs';
import {
  assertRoundTrip,
  createRole,
  outboxError,
  ROUND_TRIP_SCRIPT,
  relaySessions,
} from './support/outbox-checks.mjs';
import { until } from './support/until.mjs';

const ODD_PASSWORD = `p@ss:w/o?r#d %41 '"\\é`;
const sink = { type: 'handler', publish() {} };

/** An empty database that belongs to a role with an odd password. */
async function setUp(t) {
  const role = await createRole(t, ODD_PASSWORD);
  const { name, url, sql } = await emptyDatabase(t);
  await sql(`ALTER DATABASE ${name} OWNER TO ${role.name}`);
  const { hostname: host, port } = new URL(url);
  const fields = { host, port: Number(port), user: role.name, password: role.password, database: name };
  return { url: role.login(url), fields, sql };
}

async function assertWorks(t, pool) {
  const { outbox } = openOutbox(t, { pool });
  await outbox.migrate();
  await assertRoundTrip(outbox);
}

test("a pool's settings reach the relay", async (t) => {
  const { url, fields, sql } = await setUp(t);
  const [{ unix_socket_directories: socketDir }] = await sql('SHOW unix_socket_directories');
  const cases = {
    'a URL with an odd password': { connectionString: url },
    'postgresql://': { connectionString: url.replace('postgres:', 'postgresql:') },
    "Prisma's parameters": {
      connectionString: `${url}?schema=public&connection_limit=5&pgbouncer=true&pool_timeout=9`,
    },
    'sslmode=disable': { connectionString: `${url}?sslmode=disable` },
    'separate fields': fields,
    'a port as text': { ...fields, port: String(fields.port) },
    'a URL, which outranks fields': { user: 'nobody', password: 'wrong', connectionString: url },
    'a password function': { ...fields, password: () => fields.password },
    'a Unix socket': { ...fields, host: socketDir },
    'a Unix socket in a URL': { connectionString: `${url}?host=${socketDir}` },
  };
  for (const [name, options] of Object.entries(cases)) await t.test(name, (t) => assertWorks(t, openPool(t, options)));
});

test('with no options, the environment decides', async (t) => {
  const { url, fields } = await setUp(t);
  const { host, port, user, password, database } = fields;
  const dir = await mkdtemp(join(tmpdir(), 'outbox-pgpass-'));
  defer(t, () => rm(dir, { recursive: true }));
  const line = [host, port, '*', user, password.replace(/[:\\]/g, '\\$&')].join(':');
  await writeFile(join(dir, '.pgpass'), `${line}\n`, { mode: 0o600 });

  const variables = { PGHOST: host, PGPORT: port, PGUSER: user, PGDATABASE: database };
  const cases = {
    'DATABASE_URL, ahead of PG*': { ...variables, PGUSER: 'nobody', DATABASE_URL: url },
    'PG*': { ...variables, PGPASSWORD: password },
    'a URL that leaves the password to PGPASSWORD': {
      DATABASE_URL: `postgres://${user}@${host}:${port}/${database}`,
      PGPASSWORD: password,
    },
    '.pgpass': { ...variables, HOME: dir },
  };
  for (const [name, env] of Object.entries(cases)) {
    await t.test(name, async (t) => assert.equal((await runScript(t, ROUND_TRIP_SCRIPT, env)).stdout, 'delivered 1\n'));
  }
});

test('a password function is asked again for each connection, so a password may expire', async (t) => {
  const { fields, sql } = await setUp(t);
  let password = fields.password;
  const { outbox } = openOutbox(t, { pool: openPool(t, { ...fields, password: async () => password }) });
  await outbox.migrate();
  await assertRoundTrip(outbox);

  password = 'the next token';
  await sql(`ALTER ROLE ${fields.user} PASSWORD ${pg.escapeLiteral(password)}`);
  await assertRoundTrip(outbox);
});

test("the relay follows the app's search_path", async (t) => {
  const { url, fields, sql } = await setUp(t);
  const setPath = (schema) => (client) => client.query(`SET search_path = ${schema}`);
  const pools = {
    by_options: (t) => openPool(t, { ...fields, options: '-c search_path=by_options' }),
    by_url: (t) => openPool(t, { connectionString: `${url}?options=-c%20search_path%3Dby_url` }),
    by_connect_listener: (t) => openPool(t, fields).on('connect', setPath('by_connect_listener')),
    by_on_connect: (t) => openPool(t, { ...fields, onConnect: setPath('by_on_connect') }),
    by_role: async (t) => {
      await sql(`ALTER ROLE ${fields.user} SET search_path = by_role`);
      return openPool(t, fields);
    },
  };
  for (const [schema, open] of Object.entries(pools)) {
    await t.test(schema.replaceAll('_', ' '), async (t) => {
      await sql(`CREATE SCHEMA ${schema} AUTHORIZATION ${fields.user}`);
      await assertWorks(t, await open(t));
      assert.equal((await sql(`SELECT FROM ${schema}.outbox WHERE processed_at IS NOT NULL`)).length, 1);
    });
  }
});

test("the relay's application_name includes the app's", async (t) => {
  const { url, sql } = await migratedOutbox(t);
  await openOutbox(t, { connectionString: `${url}?application_name=shop` })
    .outbox.relay({ sink })
    .start();
  const named = async () => (await relaySessions(sql)).find((each) => each.application_name.includes('shop'));
  assert.equal((await until(named, 'a named connection')).application_name, 'pg-outbox-relay (shop)');
});

test('settings that cannot work make start and a transaction reject, and the error does not show the password', async (t) => {
  const { fields } = await setUp(t);
  const { host, port, user } = fields;
  const cases = {
    'a wrong password': [{ ...fields, password: 'hunter2' }, 'DATABASE_REFUSED', /password authentication/],
    'a missing database': [{ ...fields, database: 'nowhere' }, 'DATABASE_REFUSED', /nowhere/],
    'TLS to a server that has none': [{ ...fields, ssl: true }, 'DATABASE_REFUSED', /TLS/],
    'an unescaped #': [{ connectionString: `postgres://${user}:hunter2#@${host}:${port}` }, 'INVALID_OPTION', /%23/],
  };
  for (const [name, [options, code, pattern]] of Object.entries(cases)) {
    await t.test(name, async (t) => {
      const { outbox } = openOutbox(t, { pool: openPool(t, options) });
      const isExplained = (error) => outboxError(code, pattern)(error) && !/hunter2|p@ss/.test(inspect(error));
      await assert.rejects(async () => outbox.relay({ sink }).start(), isExplained);
      await assert.rejects(
        outbox.transaction(() => {}),
        isExplained,
      );
    });
  }
});

test('a wrong password has one code, whichever call meets it', async (t) => {
  const { fields } = await setUp(t);
  const { outbox } = openOutbox(t, { pool: openPool(t, { ...fields, password: 'wrong' }) });
  for (const call of [() => outbox.migrate(), () => outbox.status(), () => outbox.transaction(() => {})]) {
    await assert.rejects(call, outboxError('DATABASE_REFUSED'));
  }
});
