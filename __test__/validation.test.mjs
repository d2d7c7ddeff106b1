import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import pg from 'pg';
import { createOutbox } from 'pg-outbox-relay';
import { event, migratedOutbox } from './support/fixture.mjs';
import { idsOf, openClient, outboxError } from './support/outbox-checks.mjs';
import { openRabbitMq } from './support/sinks/rabbitmq.mjs';

const MiB = 1024 * 1024;
const SECRET = 'hunter2';
const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth);
const circular = { secret: SECRET };
circular.self = circular;

const BAD_FIELDS = [
  ['no aggregateType', { aggregateType: undefined }, /event\.aggregateType is missing/],
  ['no aggregateId', { aggregateId: undefined }, /event\.aggregateId is missing/],
  ['no type', { type: undefined }, /event\.type is missing/],
  ['no payload', { payload: undefined }, /event\.payload is missing/],
  ['a misspelt field', { aggregate_id: 1 }, /"aggregate_id".*aggregateId/],
  ['an unknown field', { topic: 'orders' }, /"topic".*destination/],
  ['an empty type', { type: '' }, /event\.type/],
  ['a type over 255 bytes', { type: 'é'.repeat(128) }, /event\.type is 256 bytes/],
  ['a destination over 255 bytes', { destination: 'x'.repeat(256) }, /event\.destination/],
  ['a correlation id over 255 bytes', { correlationId: 'x'.repeat(256) }, /event\.correlationId/],
  ['NUL in a name', { aggregateId: 'a\0' }, /event\.aggregateId.*NUL/],
  ['half an emoji in a name', { aggregateType: '\ud83d' }, /event\.aggregateType.*surrogate/],
  ['an object as aggregateId', { aggregateId: {} }, /event\.aggregateId/],
  ['NaN as aggregateId', { aggregateId: Number.NaN }, /event\.aggregateId/],
  ['an aggregateId that has lost digits', { aggregateId: 2 ** 53 }, /event\.aggregateId.*bigint/],
  ['an id that is no UUID', { id: 'order-1' }, /event\.id.*UUID/],
  ['a circular payload', { payload: circular }, /event\.payload.*circular/],
  ['a BigInt in the payload', { payload: { n: 1n } }, /event\.payload.*BigInt/],
  ['a function as payload', { payload: () => {} }, /event\.payload/],
  ['a Promise as payload', { payload: Promise.resolve() }, /event\.payload.*await/],
  ['a Map as payload', { payload: new Map([[1, 2]]) }, /event\.payload/],
  ['a stringified object', { payload: JSON.stringify({ secret: SECRET }) }, /payloadJson/],
  ['a stringified array', { payload: ' [1]' }, /payloadJson/],
  ['both payload and payloadJson', { payloadJson: '1' }, /payload and payloadJson/],
  ['payloadJson that is not JSON', { payload: undefined, payloadJson: `{${SECRET}` }, /event\.payloadJson/],
  ['a payload over 16 MiB', { payload: 'é'.repeat(8 * MiB) }, /event\.payload.*16 MiB/],
  ['a Buffer over 16 MiB', { payload: Buffer.alloc(16 * MiB + 1) }, /event\.payload.*16 MiB/],
  ['a payload nested too deep', { payload: JSON.parse(nested(1001)) }, /event\.payload.*deep/],
  ['payloadJson nested too deep', { payload: undefined, payloadJson: nested(100_000) }, /event\.payloadJson.*deep/],
  ['headers over 64 KiB', { headers: { a: 'x'.repeat(40_000), b: 'x'.repeat(40_000) } }, /event\.headers.*64 KiB/],
  ['a header name over 255 bytes', { headers: { ['x'.repeat(256)]: 1 } }, /event\.headers/],
  ['a CC header', { headers: { CC: 'a' } }, /event\.headers\["CC"\]/],
  ['a BCC header', { headers: { BCC: 'a' } }, /event\.headers\["BCC"\]/],
  ["a header of the relay's own", { headers: { aggregate_id: 'a' } }, /event\.headers\["aggregate_id"\]/],
  ['an object as a header', { headers: { user: { secret: SECRET } } }, /event\.headers\["user"\]/],
  ['a list as headers', { headers: ['a'] }, /event\.headers/],
  ['an invalid date', { deliverAt: new Date(Number.NaN) }, /event\.deliverAt/],
  ['a day that its month does not have', { deliverAt: '2030-02-30T00:00:00Z' }, /event\.deliverAt/],
  ['a time with no zone', { deliverAt: '2030-01-31T09:00:00' }, /event\.deliverAt.*time zone/],
];
const BAD_INPUT = [
  ...BAD_FIELDS.map(([name, fields, pattern]) => [name, event('a', 1, fields), pattern]),
  ['no event', undefined, /event is missing/],
  ['one bad event in a list', [event('a', 1), event('a', 2, { type: 7 })], /events\[1\]\.type/],
];

test('a bad event is refused by name before any SQL, so its transaction stays usable', async (t) => {
  const { outbox, url, sql } = await migratedOutbox(t);
  const client = await openClient(t, url);
  await client.query('BEGIN');
  const query = t.mock.method(client, 'query');

  for (const [name, input, pattern] of BAD_INPUT) {
    await t.test(name, async () => {
      const error = await outbox.enqueue(client, input).catch((error) => error);
      outboxError('INVALID_EVENT', pattern)(error);
      assert(!inspect(error).includes(SECRET), 'the error quotes the payload');
    });
  }
  assert.equal(query.mock.callCount(), 0);

  const id = await outbox.enqueue(client, event('a', 1));
  await client.query('COMMIT');
  assert.deepEqual(await sql('SELECT id FROM outbox'), [{ id }]);
});

test('an event at every limit is accepted, and RabbitMQ takes it', async (t) => {
  const { sink, received, settled } = await openRabbitMq(t);
  const { outbox, commit } = await migratedOutbox(t);
  const name = 'x'.repeat(255);
  const names = { aggregateType: name, type: name, correlationId: name, destination: name };
  const ids = await commit([
    event('x'.repeat(4096), 1, { ...names, headers: { [name]: 'x'.repeat(65_000) } }),
    event('a', 1, { payload: JSON.parse(nested(1000)) }),
    event('a', 2, { payload: 'x'.repeat(16 * MiB - 2) }),
  ]);

  assert.deepEqual(await outbox.relay({ sink }).drain(), { delivered: 3, failed: 0, remaining: 0 });
  await settled();
  assert.deepEqual(idsOf(received).sort(), ids.sort());
});

test('a bad option is refused by name', async (t) => {
  const outbox = createOutbox({ connectionString: process.env.TEST_DATABASE_URL });
  t.after(() => outbox.close());
  const handler = { type: 'handler', publish() {} };
  const relay = (options) => outbox.relay({ sink: handler, ...options });
  const rabbitMq = (options) => relay({ sink: { type: 'rabbitmq', url: process.env.TEST_AMQP_URL, ...options } });
  const from = { type: 'rabbitmq', url: process.env.TEST_AMQP_URL, queue: 'unused' };
  const consumer = (options) => outbox.consumer({ from, handler() {}, ...options });

  const cases = [
    [() => createOutbox({ tabel: 'events' }), /"tabel".*table/],
    [() => createOutbox(new pg.Pool()), /createOutbox\({ pool }\)/],
    [() => createOutbox({ pool: new pg.Client() }), /options\.pool/],
    [() => createOutbox({ pool: new pg.Pool(), connectionString: 'postgres://' }), /not both/],
    [() => createOutbox({ table: 'app.outbox' }), /{ schema, table }/],
    [() => createOutbox({ table: 'x'.repeat(49) }), /options\.table/],
    [() => createOutbox({ logger: console.log }), /options\.logger/],
    [() => outbox.transaction(), /transaction\(\)/],
    [() => outbox.migrationSql({ adapt: true }), /"adapt"/],
    [() => outbox.relay(), /AMQP_URL/],
    [() => relay({ intervalMs: 5 }), /"intervalMs".*relay\.start/],
    [() => relay({ exchange: 'events' }), /"exchange".*sink/],
    [() => relay({ maxConnections: 0 }), /options\.maxConnections/],
    [() => relay({ ordering: false }), /options\.ordering/],
    [() => relay({ sink: { type: 'pigeon' } }), /options\.sink\.type.*'rabbitmq'/],
    [() => relay({ sink: { type: 'handler' } }), /options\.sink\.publish/],
    [() => rabbitMq({ routing_key: 'a' }), /"routing_key".*routingKey/],
    [() => rabbitMq({ routingKey: '{typo}' }), /routingKey.*{typo}/],
    [() => rabbitMq({ url: [] }), /options\.sink\.url/],
    [() => rabbitMq({ url: process.env.TEST_DATABASE_URL }), /amqp:\/\//],
    [() => rabbitMq({ tls: {} }), /amqps:\/\//],
    [() => consumer({ relay: { maxAttempts: 0 } }), /options\.relay\.maxAttempts/],
    [() => consumer({ relay: { intervalMs: 5 } }), /options\.relay\.intervalMs does not apply/],
    [() => relay().start({ interval: 2000 }), /"interval".*intervalMs/],
    [() => relay().start({ intervalMs: '2000' }), /options\.intervalMs/],
    [() => relay().stop({ timeoutMs: -1 }), /options\.timeoutMs/],
  ];
  for (const [call, pattern] of cases) {
    const name = String(call).replace('() => ', '');
    await t.test(name, () => assert.rejects(async () => call(), outboxError('INVALID_OPTION', pattern)));
  }
});
