// Every source that the delivery suite and the fault suite run on. `open(t, serverUrl, needs)` takes `anyBytes`, for
// payloads that are not JSON, and `noSlot`, to leave the slot and the publication for the relays to make.
// It resolves to an `emptyDatabase` with an outbox, and:
// - `options`, for the relays;
// - `enqueue(client, events)` and `commit(events)`, as an outbox has them;
// - `marked()`, the ids that the source will never send again, and `drained()`, which waits until that is all of them;
// - `hasOneReader`, if the relays stand by for the one that streams.

import { randomUUID } from 'node:crypto';
import { emptyDatabase, migratedOutbox, openOutbox } from './fixture.mjs';
import { idsOf } from './outbox-checks.mjs';
import { until } from './until.mjs';

export const sources = [
  { name: 'polling', open: outboxTable({}), hasOutboxTable: true },
  { name: 'wal', open: outboxTable({ source: 'wal' }), hasOutboxTable: true, needsSlots: true },
  { name: 'streamed', open: streamedTable, needsSlots: true },
];

function outboxTable(options) {
  return async (t, serverUrl) => {
    const fixture = await migratedOutbox(t, serverUrl);
    const { outbox, sql } = fixture;
    return {
      ...fixture,
      options,
      enqueue: (client, events) => outbox.enqueue(client, events),
      marked: async () => idsOf(await sql('SELECT id FROM outbox WHERE processed_at IS NOT NULL')),
      drained: () => until(async () => (await outbox.status()).pending === 0, 'an empty backlog'),
    };
  };
}

async function streamedTable(t, serverUrl, { anyBytes, noSlot } = {}) {
  const database = await emptyDatabase(t, serverUrl);
  const { name, pool, sql } = database;
  const { outbox } = openOutbox(t, { pool });
  await sql(`CREATE TABLE events (id uuid, payload ${anyBytes ? 'bytea' : 'jsonb'}, type text, "aggregateType" text,
                                  "aggregateId" text, headers json, "correlationId" text)`);
  if (!noSlot) {
    await sql('CREATE PUBLICATION events FOR TABLE events');
    await sql("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [name]);
  }
  const parts = ['id', 'payload', 'type', 'aggregateType', 'aggregateId', 'headers', 'correlationId'];
  const columns = Object.fromEntries(parts.map((part) => [part, part]));

  async function enqueue(client, events) {
    const rows = [events].flat().map(({ payload, payloadJson, ...event }) => {
      const body = Buffer.isBuffer(payload) ? payload : Buffer.from(payloadJson ?? JSON.stringify(payload));
      return { id: randomUUID(), ...event, payload: anyBytes ? `\\x${body.toString('hex')}` : payload };
    });
    const insert = 'INSERT INTO events SELECT * FROM json_populate_recordset(NULL::events, $1)';
    await client.query(insert, [JSON.stringify(rows)]);
    return Array.isArray(events) ? idsOf(rows) : rows[0].id;
  }
  const position = async (expression) => Number((await sql(`SELECT ${expression} - '0/0' AS at`))[0].at);
  const flushed = () => position('pg_current_wal_flush_lsn()');
  const confirmed = () =>
    position(`(SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '${name}')`);
  const commits = [];

  return {
    ...database,
    outbox,
    options: { source: { type: 'wal', table: 'events', columns, slot: name, publication: 'events' } },
    hasOneReader: true,
    enqueue,
    async commit(events) {
      const ids = await enqueue(pool, events);
      commits.push({ ids, end: await flushed() });
      return ids;
    },
    async marked() {
      const at = await confirmed();
      return commits.filter(({ end }) => end <= at).flatMap(({ ids }) => ids);
    },
    async drained() {
      const end = await flushed();
      await until(async () => (await confirmed()) >= end, 'the slot to catch up');
    },
  };
}
