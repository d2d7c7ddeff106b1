// What other Kafka clients see of our records.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { promisify } from 'node:util';
import kafkajs from 'kafkajs';
import { defer, event, uniqueName } from '../support/fixture.mjs';
import { headersOf, idsOfRecords, openKafkaClient } from '../support/kafka-client.mjs';
import { range, scenario } from '../support/scripted.mjs';
import { kafkaJvm } from '../support/servers/kafka.mjs';
import { until } from '../support/until.mjs';

async function setUp(t) {
  const [kafka, context] = [await openKafkaClient(t), await scenario(t)];
  const drain = (options) => context.relay({ sink: { type: 'kafka', brokers: kafka.brokers, ...options } }).drain();
  return { ...context, kafka, drain };
}

test("by default a record has the topic, key and id header of Debezium's outbox router", async (t) => {
  const { kafka, commit, drain } = await setUp(t);
  const aggregateType = uniqueName('Order');
  const topic = await kafka.createTopic({ topic: `outbox.event.${aggregateType}` });
  const id = await commit(event('é/7', 1, { aggregateType }));
  assert.deepEqual(await drain(), { delivered: 1, failed: 0, remaining: 0 });

  const [record, ...others] = await kafka.readAll(topic);
  assert.deepEqual([String(record.key), String(record.value), others], ['é/7', '{"n":1}', []]);
  assert.deepEqual(headersOf(record), { id, type: 'OrderChanged', aggregate_type: aggregateType });
  assert(Number(record.batchContext.producerId) >= 0, 'the producer is not idempotent');
});

test("bytes carry a content type, and a user's header never stands beside one of ours", async (t) => {
  const { kafka, commit, drain } = await setUp(t);
  const topic = await kafka.createTopic();
  const headers = { id: 'mine', type: 'mine', tenant: 7 };
  const id = await commit(event('a', 1, { payload: Buffer.from([0, 255]), headers, correlationId: 'request-7' }));
  await drain({ topic });

  const [record] = await kafka.readAll(topic);
  assert.deepEqual(record.value, Buffer.from([0, 255]));
  assert.deepEqual(headersOf(record), {
    id,
    type: 'OrderChanged',
    aggregate_type: 'Order',
    correlation_id: 'request-7',
    content_type: 'application/octet-stream',
    tenant: '7',
  });
});

test('neither null nor an empty buffer becomes a tombstone', async (t) => {
  const { kafka, commit, drain } = await setUp(t);
  const topic = await kafka.createTopic();
  await commit([event('a', 1, { payload: null }), event('a', 2, { payload: Buffer.alloc(0) })]);
  await drain({ topic });
  const values = (await kafka.readAll(topic)).map(({ value }) => value);
  assert.deepEqual(values, [Buffer.from('null'), Buffer.alloc(0)]);
});

test("the topic is a template, and an event's destination overrides it", async (t) => {
  const { kafka, commit, drain } = await setUp(t);
  const prefix = uniqueName('shop');
  const templated = await kafka.createTopic({ topic: `${prefix}.Order.OrderChanged-7` });
  const destination = await kafka.createTopic();
  const [first, second] = await commit([event(7, 1), event(7, 2, { destination })]);
  await drain({ topic: `${prefix}.{aggregateType}.{type}-{aggregateId}` });

  assert.deepEqual(idsOfRecords(await kafka.readAll(templated)), [first]);
  assert.deepEqual(idsOfRecords(await kafka.readAll(destination)), [second]);
});

test('a broker that creates topics on demand creates ours', async (t) => {
  const { kafka, commit, start, reaches } = await setUp(t);
  const topic = uniqueName('topic');
  const id = await commit(event('a', 1));
  await start({ sink: { type: 'kafka', brokers: kafka.brokers, topic } });
  await reaches({ pending: 0, dead: 0 });
  defer(t, () => kafka.admin.deleteTopics({ topics: [topic], timeout: 30_000 }));
  assert.deepEqual(idsOfRecords(await kafka.readAll(topic)), [id]);
});

test("1,000 keys land on the partitions that Kafka's Java client picks", async (t) => {
  const { kafka, commit, drain } = await setUp(t);
  const [ours, javas] = [await kafka.createTopic({ partitions: 7 }), await kafka.createTopic({ partitions: 7 })];
  // The hash takes four bytes at a time, and Java's bytes are signed: so every length, and high bytes in every place.
  const keys = range(1_000).map((n) => `${'k'.repeat(n % 5)}${n}${['', 'é', '€', '😀'][(n >> 2) % 4]}`);
  await commit(keys.map((key) => event(key, 1)));
  await drain({ topic: ours });

  const { java, args } = await kafkaJvm();
  const producer = ['org.apache.kafka.tools.ConsoleProducer', '--bootstrap-server', kafka.brokers, '--topic', javas];
  const producing = promisify(execFile)(java, [...args, ...producer, '--property', 'parse.key=true']);
  producing.child.stdin.end(keys.map((key) => `${key}\t{}\n`).join(''));
  await producing;

  const placement = async (topic) =>
    new Map((await kafka.readAll(topic)).map(({ key, partition }) => [String(key), partition]));
  const expected = await placement(javas);
  assert.deepEqual([expected.size, new Set(expected.values()).size], [1_000, 7]);
  assert.deepEqual(await placement(ours), expected);
});

// kafkajs can unpack only gzip. So the broker unpacks one copy for it, and of the other it only reports the codec.
for (const [compression, codec] of Object.entries({ gzip: 1, snappy: 2, lz4: 3, zstd: 4 })) {
  test(`${compression} is on the wire when it is asked for, and the payload survives it`, async (t) => {
    const { kafka, commit, drain } = await setUp(t);
    const asSent = await kafka.createTopic();
    const unpacked = await kafka.createTopic({ config: { 'compression.type': 'uncompressed' } });
    const payload = { text: 'abc '.repeat(10_000) };
    await commit([asSent, unpacked].map((destination) => event(destination, 1, { payload, destination })));
    assert.deepEqual(await drain({ compression }), { delivered: 2, failed: 0, remaining: 0 });

    const [{ value }] = await kafka.readAll(unpacked);
    assert.deepEqual(JSON.parse(value), payload);

    let packed;
    const decompress = async (bytes) => {
      packed = bytes;
      throw new Error('Seen enough');
    };
    t.mock.method(kafkajs.CompressionCodecs, String(codec), () => ({ decompress }));
    await kafka.read(asSent, () => {});
    await until(() => packed, `a batch marked as ${compression}`);
    assert(packed.length < value.length / 10, `${packed.length} bytes`);
  });
}
