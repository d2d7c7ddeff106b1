// Records that Kafka will never take.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { openKafkaClient } from '../support/kafka-client.mjs';
import { named, nameOf, only, scenario, series, spread } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const sized = (name, bytes) => {
  const sent = named(name);
  return { ...sent, payload: { ...sent.payload, noise: randomBytes(bytes).toString('base64').slice(0, bytes) } };
};

async function setUp(t, topicConfig) {
  const [kafka, context] = [await openKafkaClient(t), await scenario(t)];
  const topic = await kafka.createTopic({ config: topicConfig });
  const arrived = async () =>
    (await kafka.readAll(topic)).map(({ key, value }) => nameOf({ aggregateId: key, body: value }));
  return { ...context, kafka, topic, arrived, sink: { type: 'kafka', brokers: kafka.brokers, topic } };
}

test('an oversized event is dead with its reason, and the rest of its batch arrives once', async (t) => {
  const { outbox, commit, start, reaches, warned, sink, topic, arrived } = await setUp(t);
  const [before, after] = [spread('before', 50), spread('after', 50)];
  await commit([...before.map((name) => named(name)), sized('big:1', 2 << 20), ...after.map((name) => named(name))]);
  await start({ sink });
  await reaches({ pending: 0, dead: 1 });

  const [{ aggregateId, error }] = await outbox.list({ state: 'dead' });
  assert.deepEqual([aggregateId, error.code], ['big', 'UNSENDABLE']);
  assert(error.message.includes(`too large for the Kafka topic "${topic}"`), error.message);
  assert.match((await warned('EVENT_DEAD')).message, /too large/);
  assert.deepEqual((await arrived()).toSorted(), [...before, ...after].toSorted());
});

for (const compression of ['none', 'lz4']) {
  test(`a topic that refuses whole batches gets each event that fits, in order (compression ${compression})`, async (t) => {
    const { commit, start, reaches, names, sink, arrived } = await setUp(t, { 'max.message.bytes': 2_000 });
    const aggregates = spread('a', 40).map((name) => name.split(':')[0]);
    const fitting = aggregates.flatMap((aggregate) => series(aggregate, 3));
    const events = fitting.map((name) => sized(name, 800));
    await commit(events.toSpliced(60, 0, sized('big:1', 4_000)));
    await start({ sink: { ...sink, compression } });
    await reaches({ pending: 0 });

    assert.deepEqual(await names({ state: 'dead' }), ['big:1']);
    const received = await arrived();
    for (const aggregate of aggregates) assert.deepEqual(only(aggregate, received), series(aggregate, 3));
  });
}

test('nothing overtakes a refused event, which goes first once the topic takes it', async (t) => {
  const { outbox, kafka, commit, start, reaches, sink, topic, arrived } = await setUp(t, {
    'max.message.bytes': 2_000,
  });
  await commit([named('a:1'), sized('a:2', 4_000), named('a:3'), named('a:4')]);
  await start({ sink, retryDelayMs: 10 });
  await reaches({ dead: 1, waiting: 2 });
  assert.deepEqual(await arrived(), ['a:1']);

  await kafka.configureTopic(topic, { 'max.message.bytes': 10_000 });
  // The broker applies a new setting a moment after it has confirmed it.
  await until(async () => {
    await outbox.retry({ state: 'dead' });
    const { pending, dead } = await outbox.status();
    return pending + dead === 0;
  }, 'the refused event to be taken');
  assert.deepEqual(await arrived(), series('a', 4));
});

test('a record that a compacted topic refuses for want of a key takes no other with it', async (t) => {
  const { outbox, sql, write, relay, sink, arrived } = await setUp(t, { 'cleanup.policy': 'compact' });
  await write(spread('before', 20));
  const [{ id }] = await sql(`INSERT INTO outbox (aggregate_type, aggregate_id, type, payload)
    VALUES ('Order', '', 'Keyless', '{}') RETURNING id`);
  await write(spread('after', 20));
  await relay({ sink }).drain();

  const dead = (await outbox.list({ state: 'dead' })).map(({ id, error }) => [id, error.code]);
  assert.deepEqual(dead, [[id, 'UNSENDABLE']]);
  assert.deepEqual((await arrived()).toSorted(), [...spread('before', 20), ...spread('after', 20)].toSorted());
});

test('an event with an illegal topic name is dead, with the name in its reason', async (t) => {
  const { outbox, commit, relay, sink, arrived } = await setUp(t);
  const illegal = ['with space', 'é', '..', 'x'.repeat(250)];
  await commit([...illegal.map((destination, n) => named(`bad${n}:1`, { destination })), named('good:1')]);
  await relay({ sink }).drain();

  const dead = await outbox.list({ state: 'dead' });
  assert.deepEqual(dead.map(({ destination }) => destination).toSorted(), illegal.toSorted());
  for (const { destination, error } of dead) {
    assert.equal(error.code, 'UNSENDABLE');
    assert(error.message.includes(`"${destination}" is no legal Kafka topic`), error.message);
  }
  assert.deepEqual(await arrived(), ['good:1']);
});
