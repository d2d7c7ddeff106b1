// Publications that somebody else has made, with what PostgreSQL has had from version 15.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { outboxError } from '../support/outbox-checks.mjs';
import { scriptedSink } from '../support/scripted.mjs';
import { complaintOf, serverOf, streamedTable, TABLE, VERSIONS } from './streamed-table.mjs';

const server = await serverOf(VERSIONS.at(-1));

const published = (t, what, tables = TABLE) =>
  streamedTable(t, server, {
    schema: `${tables}; CREATE PUBLICATION theirs FOR ${what}`,
    source: { publication: 'theirs' },
  });

const PARTITION = `CREATE SCHEMA above; ${TABLE.replace('events', 'above.parent')} PARTITION BY RANGE (id);
  CREATE TABLE events PARTITION OF above.parent DEFAULT`;

for (const [entry, tables] of [
  ['TABLES IN SCHEMA public', TABLE],
  ['TABLES IN SCHEMA above', PARTITION],
  ['TABLE above.parent', PARTITION],
]) {
  test(`${entry} that leaves the publication for a while is a loss`, async (t) => {
    const table = await published(t, entry, tables);
    await table.prepare();
    await table.sql(`ALTER PUBLICATION theirs DROP ${entry}`);
    await table.write('a:1');
    await table.sql(`ALTER PUBLICATION theirs ADD ${entry}`);
    outboxError('SLOT_LOST', /out of the publication/)(await complaintOf(table, scriptedSink().sink));
  });
}

test("a note with the publication's own oid is no loss, and the next gap is one", async (t) => {
  const table = await published(t, 'TABLES IN SCHEMA public');
  await table.prepare();
  const [[{ oid }], [{ slot_name }]] = [await table.sql('SELECT oid FROM pg_publication'), await table.slots()];
  await table.sql(`COMMENT ON PUBLICATION theirs IS 'pg-outbox-relay: slot=${slot_name} membership=${oid}'`);
  await table.write('a:1');
  const { sink, delivered } = scriptedSink();
  assert.deepEqual([await complaintOf(table, sink), delivered], [undefined, ['a:1']]);

  await table.released();
  for (const change of ['DROP', 'ADD']) await table.sql(`ALTER PUBLICATION theirs ${change} TABLES IN SCHEMA public`);
  outboxError('SLOT_LOST')(await complaintOf(table, sink));
});

test('a second way into the publication is no loss', async (t) => {
  const table = await published(t, 'TABLES IN SCHEMA public');
  await table.prepare();
  await table.sql('ALTER PUBLICATION theirs ADD TABLE events');
  assert.equal(await complaintOf(table, scriptedSink().sink), undefined);
});

test('a backfill leaves out what the row filter does, and such rows are not warned of', async (t) => {
  const table = await published(t, "TABLE events WHERE (aggregateid <> 'b' AND type <> '{it''s}')");
  const { sink, delivered } = scriptedSink();
  await table.write('b:1');
  assert.equal(await complaintOf(table, sink), undefined);
  await table.relay(sink).dropSlot();

  await table.write('a:1');
  const relay = await table.start(sink, { source: { backfill: true } });
  await table.write('b:2', 'a:2');
  await relay.drain();
  assert.deepEqual(delivered, ['a:1', 'a:2']);
});

test('a column list without a mapped column is answered with the statements that add it', async (t) => {
  const table = await published(t, "TABLE events (id, payload) WHERE (aggregateid <> 'b')");
  const { sink, delivered } = scriptedSink();
  const error = await table.start(sink).catch((error) => error);
  outboxError('WAL_UNAVAILABLE', /aggregatetype/)(error);
  assert.deepEqual(await table.slots(), []);

  await table.sql(/BEGIN;.*COMMIT;/.exec(error.message)[0]);
  const relay = await table.start(sink);
  await table.write('b:1', 'a:1');
  await relay.drain();
  assert.deepEqual(delivered, ['a:1']);
});
