import assert from 'node:assert/strict';
import { test } from 'node:test';
import pg from 'pg';
import { CLASSIC_TABLE } from './support/classic-table.mjs';
import { emptyDatabase, event, migratedOutbox, openOutbox } from './support/fixture.mjs';
import { assertRoundTrip, createRole, drainToList, idsOf, openClient, outboxError } from './support/outbox-checks.mjs';

import { openHandler } from './support/sinks/handler.mjs';
import { until } from './support/until.mjs';

const sink = { type: 'handler', publish() {} };

const ODD_NAMES = [
  { schema: 'Mixed Case', table: 'select' },
  { schema: `it's "quoted"\\`, table: 'a.b; -- $1 {meta}' },
  { schema: 'é'.repeat(31), table: '😀'.repeat(12) },
];

/** All that the catalogue and the settings row say about the tables in `public`. */
async function describeSchema(sql) {
  const ours = "relnamespace = 'public'::regnamespace";
  return {
    relations: await sql(`SELECT relname, relkind, reloptions, pg_get_indexdef(oid), indisvalid
      FROM pg_class LEFT JOIN pg_index ON indexrelid = oid WHERE ${ours} ORDER BY 1`),
    columns: await sql(`SELECT table_name, column_name, data_type, is_nullable, column_default, identity_generation
      FROM information_schema.columns WHERE table_schema = 'public' ORDER BY table_name, ordinal_position`),
    constraints: await sql(`SELECT conname, pg_get_constraintdef(pg_constraint.oid)
      FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid WHERE ${ours} ORDER BY 1`),
    settings: await sql('SELECT to_jsonb(outbox_meta) FROM outbox_meta'),
  };
}

for (const [start, before] of Object.entries({ 'an empty database': '', 'a classic table': CLASSIC_TABLE })) {
  const adopt = before !== '';

  test(`ten replicas can migrate ${start} at once`, async (t) => {
    const { url, sql } = await emptyDatabase(t);
    await sql(before);
    const replicas = Array.from({ length: 10 }, () => openOutbox(t, { connectionString: url }).outbox);
    await Promise.all(replicas.map((replica) => replica.migrate()));
    await assertRoundTrip(replicas[0]);
  });

  test(`on ${start}, the printed SQL makes the same schema as migrate()`, async (t) => {
    const [migrated, scripted] = [await emptyDatabase(t), await emptyDatabase(t)];
    for (const { sql } of [migrated, scripted]) await sql(before);
    await openOutbox(t, { pool: migrated.pool }).outbox.migrate();

    const { outbox } = openOutbox(t, { pool: scripted.pool });
    const script = outbox.migrationSql({ adopt });
    const client = await openClient(t, scripted.url);
    for (const statement of adopt ? script.split(/;\n/) : [script]) await client.query(statement);

    assert.deepEqual(await describeSchema(scripted.sql), await describeSchema(migrated.sql));
    await assertRoundTrip(outbox);
  });
}

test('migrating again changes nothing, and does not wait for writers', async (t) => {
  const { outbox, url, sql } = await migratedOutbox(t);
  await outbox.configure({ retentionMs: 1234 });
  const before = await describeSchema(sql);
  const writer = await openClient(t, url);
  await writer.query('BEGIN');
  const id = await outbox.enqueue(writer, event('a', 1));

  await outbox.migrate();
  await writer.query('COMMIT');
  assert.deepEqual(await describeSchema(sql), before);
  assert.deepEqual(idsOf(await drainToList(outbox)), [id]);
});

test('any schema and table name works, and outboxes in one database keep apart', async (t) => {
  const { pool, sql } = await emptyDatabase(t);
  const outboxes = ODD_NAMES.map((names) => openOutbox(t, { pool, ...names }));
  await Promise.all(outboxes.map(({ outbox }) => outbox.migrate()));
  const ids = await Promise.all(outboxes.map(({ commit }) => commit(event('a', 1))));

  for (const [i, { schema, table }] of ODD_NAMES.entries()) {
    assert.deepEqual(idsOf(await drainToList(outboxes[i].outbox)), [ids[i]]);
    const name = [schema, table].map(pg.escapeIdentifier).join('.');
    assert.deepEqual(await sql(`SELECT id FROM ${name} WHERE processed_at IS NOT NULL`), [{ id: ids[i] }]);
  }
});

test('running needs no DDL rights: the GRANT that the error suggests is enough', async (t) => {
  const role = await createRole(t);
  const { url, pool, sql } = await emptyDatabase(t);
  const { outbox, commit } = openOutbox(t, { connectionString: role.login(url), schema: 'app' });
  await assert.rejects(outbox.migrate(), outboxError('PERMISSION_DENIED', /migrationSql/));
  await openOutbox(t, { pool, schema: 'app' }).outbox.migrate();

  await assert.rejects(commit(event('a', 1)), outboxError('PERMISSION_DENIED', /GRANT/));
  const refusal = await outbox
    .relay({ sink })
    .start()
    .catch((error) => error);
  outboxError('PERMISSION_DENIED')(refusal);
  await sql(refusal.message.match(/GRANT.*;/)[0].replaceAll('<this role>', role.name));

  await outbox.migrate();
  await assertRoundTrip(outbox);
});

test('without the table, every call says to migrate', async (t) => {
  const { outbox, commit } = openOutbox(t, { pool: (await emptyDatabase(t)).pool });
  const relay = outbox.relay({ sink });
  for (const call of [() => commit(event('a', 1)), () => relay.start(), () => relay.drain(), () => outbox.status()]) {
    await assert.rejects(call, outboxError('SCHEMA_MISSING', /migrate\(\)/));
  }
  await outbox.migrate();
  await relay.start();
  assert.equal(relay.health().alive, true);
});

test('a schema that needs newer code is refused, and the error says to upgrade', async (t) => {
  const { outbox, sql } = await migratedOutbox(t);
  await sql('UPDATE outbox_meta SET version = 1000, oldest_code = 1000');
  const relay = outbox.relay({ sink });
  for (const call of [() => outbox.migrate(), () => relay.start(), () => relay.drain()]) {
    await assert.rejects(call, outboxError('SCHEMA_TOO_NEW', /upgrade/i));
  }
});

test('a newer schema that still serves this code is used, and left as it is', async (t) => {
  const { outbox, sql } = await migratedOutbox(t);
  await sql('ALTER TABLE outbox ADD COLUMN from_the_future text; UPDATE outbox_meta SET version = 1000');
  const before = await describeSchema(sql);
  await outbox.migrate();
  await assertRoundTrip(outbox);
  assert.deepEqual(await describeSchema(sql), before);
});

test('a table that was dropped is made again', async (t) => {
  const { outbox, sql } = await migratedOutbox(t);
  const before = await describeSchema(sql);
  await outbox.pause();
  await sql('DROP TABLE outbox');
  await outbox.migrate();
  assert.deepEqual(await describeSchema(sql), before);
  await assertRoundTrip(outbox);
});

test("a running relay goes on quietly after a test suite's TRUNCATE of every table", async (t) => {
  const { outbox, sql, commit, warnings } = await migratedOutbox(t);
  const { sink, received } = await openHandler();
  await outbox.relay({ sink }).start({ intervalMs: 5 });

  const ids = [];
  for (const count of [50, 1, 1]) {
    ids.push(...(await commit(Array.from({ length: count }, (_, n) => event('a', n)))));
    await until(async () => (await outbox.status()).pending === 0, 'an empty backlog');
    await sql('TRUNCATE outbox, outbox_meta RESTART IDENTITY CASCADE');
  }
  assert.deepEqual(idsOf(received), ids);
  await outbox.migrate();
  await outbox.close();
  assert.deepEqual(warnings, []);
});
