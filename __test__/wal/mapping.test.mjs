// How the rows of a streamed table become events.

import assert from 'node:assert/strict';
import { randomBytes, randomUUID } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { CLASSIC_TABLE, oldInsert } from '../support/classic-table.mjs';
import { defer } from '../support/fixture.mjs';
import { idsOf, outboxError } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { scriptedSink } from '../support/scripted.mjs';
import { openHandler } from '../support/sinks/handler.mjs';
import { openRabbitMq } from '../support/sinks/rabbitmq.mjs';
import { until } from '../support/until.mjs';
import { complaintOf, insertion, onEachVersion, streamedTable, TABLE } from './streamed-table.mjs';

const envelope = ({ id, type, aggregateType, aggregateId, body }) => [id, type, aggregateType, aggregateId, `${body}`];

await onEachVersion({}, (server) => {
  /** Streams what `write` inserts, and resolves to the events. */
  async function streamed(t, options, write) {
    const table = await streamedTable(t, server, options);
    const { sink, received } = await openHandler();
    const relay = await table.start(sink);
    await write(table);
    await relay.drain();
    return received;
  }

  test("the 'debezium' preset reads its layout, with no migration", async (t) => {
    const received = await streamed(t, {}, async ({ write, sql }) => {
      await write('a:1');
      assert.deepEqual(await sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"), [
        { tablename: 'events' },
      ]);
    });
    assert.deepEqual(received.map(envelope), [['a:1', 'OrderChanged', 'Order', 'a', '{"n":1}']]);
  });

  test("the 'classic' preset reads the classic table, and never writes to it", async (t) => {
    const options = { schema: CLASSIC_TABLE, source: { table: 'outbox', columns: 'classic' } };
    const { sql, start } = await streamedTable(t, server, options);
    const { sink, received } = await openHandler();
    const relay = await start(sink);
    const [row] = await sql(`${oldInsert(1)} RETURNING id, xmin`);
    await relay.drain();
    assert.deepEqual(received.map(envelope), [[row.id, 'OrderChanged', 'Order', 'a', '{"n":1}']]);
    assert.deepEqual(await sql('SELECT id, xmin FROM outbox'), [row]);
  });

  test('a mapping gives each part of an event its column', async (t) => {
    const schema = 'CREATE TABLE events (a bigint, b json, c text, d text, e int, f jsonb, g text, h text)';
    const parts = 'id payload type aggregateType aggregateId headers correlationId destination'.split(' ');
    const columns = Object.fromEntries(parts.map((part, n) => [part, 'abcdefgh'[n]]));
    const { sql, start } = await streamedTable(t, server, { schema, source: { columns } });
    const { sink, received, settled } = await openRabbitMq(t);
    const relay = await start(sink);
    await sql(`INSERT INTO events VALUES (9223372036854775807, '[1]', 'Paid', 'Bill', 7, '{"x":"y"}', 'c1', 'there')`);
    await relay.drain().then(settled);
    const [{ headers, correlationId, fields }] = received;
    assert.deepEqual(received.map(envelope), [['9223372036854775807', 'Paid', 'Bill', '7', '[1]']]);
    assert.deepEqual([headers, correlationId, fields.routingKey], [{ x: 'y' }, 'c1', 'there']);
  });

  test("Sequin's two columns stream from an existing slot, and all else in the publication is ignored", async (t) => {
    const { name, sql, start } = await streamedTable(t, server, {
      schema: `CREATE TABLE messages (message_id uuid PRIMARY KEY, message jsonb);
               CREATE TABLE others (LIKE messages INCLUDING ALL);
               CREATE PUBLICATION sequin_pub FOR ALL TABLES`,
      source: { table: 'messages', columns: { id: 'message_id', payload: 'message' }, publication: 'sequin_pub' },
    });
    await sql("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", [name]);
    const ids = [randomUUID(), randomUUID()];
    await sql(`INSERT INTO messages VALUES ('${ids[0]}', '{"a": 1}'); INSERT INTO others SELECT * FROM messages`);
    await sql(`UPDATE messages SET message = '2'; DELETE FROM messages; TRUNCATE messages, others`);
    await sql(`INSERT INTO messages VALUES ('${ids[1]}', NULL)`);

    const { sink, received, settled } = await openRabbitMq(t);
    await (await start(sink, { source: { slot: name } })).drain().then(settled);
    assert.deepEqual(
      received.map(({ id, type, fields, body }) => [id, type, fields.routingKey, `${body}`]),
      [
        [ids[0], 'messages', 'messages', '{"a":1}'],
        [ids[1], 'messages', 'messages', 'null'],
      ],
    );
  });

  test('rows with no aggregate reach RabbitMQ in commit order, whatever their sizes', async (t) => {
    const { sql, start } = await streamedTable(t, server, {
      schema: 'CREATE TABLE events (id serial, payload text)',
      source: { columns: { id: 'id', payload: 'payload' }, backfill: true },
    });
    const write = (count) =>
      sql("INSERT INTO events (payload) SELECT repeat('x', n * 7919 % 3000) FROM generate_series(1, $1) AS n", [count]);
    const { sink, received, settled } = await openRabbitMq(t);
    await write(2000);
    const relay = await start(sink);
    for (const count of [1, 1, 3000, 1, 200, 1]) await write(count);
    await relay.drain().then(settled);
    assert.equal(received.length, 5204);
    assert.equal(
      received.findIndex(({ id }, index) => id !== `${index + 1}`),
      -1,
    );
  });

  test('rows with no aggregate keep their order when the link falls silent and then drops', async (t) => {
    const { sql, start } = await streamedTable(t, server, {
      schema: 'CREATE TABLE events (id serial, payload text)',
      source: { columns: { id: 'id', payload: 'payload' } },
    });
    const { sink, received, settled } = await openRabbitMq(t);
    const proxy = await startProxy(sink.url);
    defer(t, () => proxy.stop());
    const relay = await start({ ...sink, url: proxy.url });
    const write = (count) => sql("INSERT INTO events (payload) SELECT '' FROM generate_series(1, $1)", [count]);
    await write(1).then(() => relay.drain());
    proxy.swallow();
    await write(20);
    // Longer than a batch is waited for.
    await sleep(2000);
    await write(1);
    proxy.cut();
    proxy.heal();
    await until(() => received.length >= 22).then(settled);
    assert.deepEqual(
      idsOf(received),
      Array.from({ length: 22 }, (_, index) => `${index + 1}`),
    );
  });

  test('a row that its own transaction deletes is an event, however large', async (t) => {
    const large = randomBytes(300_000).toString('hex');
    const received = await streamed(t, {}, ({ sql }) =>
      sql(`INSERT INTO events VALUES ('1', 'Order', 'a', 'Big', '"${large}"'); DELETE FROM events`),
    );
    assert.deepEqual(received.map(envelope), [['1', 'Big', 'Order', 'a', `"${large}"`]]);
  });

  test('every partition is streamed, even a later one whose columns are in another order', async (t) => {
    const schema = `${TABLE} PARTITION BY RANGE (id);
                    CREATE TABLE early PARTITION OF events FOR VALUES FROM ('a') TO ('b')`;
    const received = await streamed(t, { schema }, async ({ sql, write }) => {
      await write('a:1');
      await sql(`CREATE TABLE late (
                   payload jsonb, type text NOT NULL, aggregateid text NOT NULL, aggregatetype text NOT NULL, id text NOT NULL);
                 ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM ('b') TO ('c')`);
      await write('b:1', 'a:2');
      await sql(`INSERT INTO late VALUES ('{"n":2}', 'OrderChanged', 'b', 'Order', 'b:2')`);
    });
    const expected = ['a:1', 'a:2', 'b:1', 'b:2'].map((id) => [id, 'OrderChanged', 'Order', id[0], `{"n":${id[2]}}`]);
    assert.deepEqual(received.map(envelope).sort(), expected);
  });

  const OUTSIDE_THE_STREAM = {
    'an unlogged partition': `${TABLE} PARTITION BY RANGE (id); CREATE UNLOGGED TABLE part PARTITION OF events DEFAULT`,
    'a child by inheritance': `${TABLE}; CREATE TABLE part () INHERITS (events)`,
  };
  for (const [kind, schema] of Object.entries(OUTSIDE_THE_STREAM)) {
    test(`the rows of ${kind} are not passed over in silence`, async (t) => {
      const table = await streamedTable(t, server, { schema });
      const { sink, delivered } = scriptedSink();
      await complaintOf(table, sink);
      await table.sql(insertion('a:1').replace('events', 'part'));
      await table.released();
      assert((await complaintOf(table, sink)) || delivered.length === 1, 'the row was neither sent nor reported');
    });
  }

  test('columns may come and go while the table is streamed', async (t) => {
    const received = await streamed(t, { schema: TABLE.replace('(', '(old int, ') }, async ({ sql, write }) => {
      await write('a:1');
      await sql(`ALTER TABLE events ADD note text DEFAULT 'x'; ${insertion('a:2')};
                 ALTER TABLE events DROP old; ${insertion('a:3')}`);
    });
    const expected = [1, 2, 3].map((n) => [`a:${n}`, 'OrderChanged', 'Order', 'a', `{"n":${n}}`]);
    assert.deepEqual(received.map(envelope), expected);
  });

  test('a table that takes the name of the streamed one is streamed, whatever happens to the old one', async (t) => {
    const options = { schema: `${TABLE}; CREATE PUBLICATION every FOR ALL TABLES`, source: { publication: 'every' } };
    const received = await streamed(t, options, async ({ sql, write }) => {
      await write('a:1');
      await sql('ALTER TABLE events RENAME TO archive; CREATE TABLE events (LIKE archive INCLUDING ALL)');
      await write('a:2');
      await sql('DELETE FROM archive');
      await write('a:3');
    });
    assert.deepEqual(idsOf(received), ['a:1', 'a:2', 'a:3']);
  });

  const everyByte = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
  const PAYLOADS = {
    json: ['{"b": 1e21,  "a": "\\u0000", "b": 2}', '"é 😀"'],
    jsonb: ['[9223372036854775807,1.10,"a, b: c"]', 'null'],
    text: ['{"a": 1}', 'not JSON: é 😀', ''],
    bytea: [everyByte, Buffer.alloc(0)],
  };
  const DOMAINS = Object.keys(PAYLOADS).map(
    (type) => `CREATE DOMAIN inner_${type} AS ${type}; CREATE DOMAIN domain_${type} AS inner_${type};`,
  );
  for (const type of Object.keys(PAYLOADS).flatMap((type) => [type, `domain_${type}`])) {
    const values = PAYLOADS[type.replace('domain_', '')];
    test(`a ${type} payload arrives exactly, streamed or backfilled`, async (t) => {
      const { name, sql, start } = await streamedTable(t, server, {
        schema: `${DOMAINS.join('')} CREATE TABLE events (id serial, payload ${type})`,
        source: { columns: { id: 'id', payload: 'payload' }, backfill: true },
      });
      await sql(`ALTER DATABASE ${name} SET bytea_output = 'escape'`);
      const write = async () => {
        for (const value of values) await sql('INSERT INTO events (payload) VALUES ($1)', [value]);
      };
      const { sink, received, settled } = await openRabbitMq(t);
      await write();
      const relay = await start(sink);
      await write();
      await relay.drain().then(settled);
      const expected = [...values, ...values].map((value) => Buffer.from(value));
      assert.deepEqual(
        received.map(({ body }) => body),
        expected,
      );
    });
  }

  test("a createdAt, which may be of a domain, is a backfilled event's time and not a streamed one's", async (t) => {
    const schema = `CREATE DOMAIN moment AS timestamptz;
      CREATE TABLE events (id serial, payload jsonb, at moment DEFAULT '2020-01-01Z'); INSERT INTO events DEFAULT VALUES`;
    const source = { columns: { id: 'id', payload: 'payload', createdAt: 'at' }, backfill: true };
    const received = await streamed(t, { schema, source }, ({ sql }) => sql('INSERT INTO events DEFAULT VALUES'));
    assert.deepEqual(
      received.map(({ createdAt }) => new Date(createdAt).getUTCFullYear() === 2020),
      [true, false],
    );
  });

  test('a generated column is refused as such', async (t) => {
    const schema = `${TABLE}; ALTER TABLE events ADD made text GENERATED ALWAYS AS (payload->>'k') STORED`;
    const columns = { id: 'id', payload: 'payload', aggregateId: 'made' };
    const { start } = await streamedTable(t, server, { schema, source: { columns } });
    await assert.rejects(start(scriptedSink().sink), outboxError('INVALID_OPTION', /generated columns are not/));
  });

  test('names that need quoting work everywhere', async (t) => {
    const table = `"My Schema"."Évents.{outbox} ""$1"" it's"`;
    const { sql, start } = await streamedTable(t, server, {
      schema: `CREATE SCHEMA "My Schema"; CREATE TABLE ${table} ("select" int, "Pay""load" jsonb, "{done}" date)`,
      source: {
        schema: 'My Schema',
        table: `Évents.{outbox} "$1" it's`,
        columns: { id: 'select', payload: 'Pay"load', processedAt: '{done}' },
        publication: `It's, a "pub" \\`,
      },
    });
    const { sink, received } = await openHandler();
    await sql(`INSERT INTO ${table} VALUES (1, '1')`);
    const relay = await start(sink, { source: { backfill: true } });
    await sql(`INSERT INTO ${table} VALUES (2, '2')`);
    await relay.drain();
    await relay.stop();
    assert.deepEqual(idsOf(received), ['1', '2']);
    assert.equal(await relay.dropSlot(), true);
  });

  test('a table or column that does not exist is refused by name, and nothing is created', async (t) => {
    const { start, slots } = await streamedTable(t, server);
    const { sink } = scriptedSink();
    await assert.rejects(start(sink, { source: { table: 'nowhere' } }), outboxError('INVALID_OPTION', /nowhere/));
    for (const part of ['payload', 'type', 'createdAt', 'processedAt']) {
      const columns = { id: 'id', payload: 'payload', [part]: 'misspelt' };
      await assert.rejects(start(sink, { source: { columns } }), outboxError('INVALID_OPTION', /misspelt/), part);
    }
    assert.deepEqual(await slots(), []);
  });
});
