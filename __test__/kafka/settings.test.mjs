// Options, and a broker that is not there.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { describe, test } from 'node:test';
import { createOutbox } from 'pg-outbox-relay';
import { defer, event } from '../support/fixture.mjs';
import { idsOfRecords, openKafkaClient } from '../support/kafka-client.mjs';
import { runScript } from '../support/node-script.mjs';
import { outboxError } from '../support/outbox-checks.mjs';
import { startProxy } from '../support/proxy.mjs';
import { scenario } from '../support/scripted.mjs';
import { LOOPBACK } from '../support/servers/ports.mjs';
import { until } from '../support/until.mjs';

const { TEST_KAFKA_BROKERS: brokers, TEST_DATABASE_URL: connectionString } = process.env;
const sinkWith = (options) => ({ type: 'kafka', brokers, ...options });
const refusedByName = (name) => outboxError('INVALID_OPTION', new RegExp(name.replaceAll('.', '\\.')));

async function proxied(t) {
  const proxy = await startProxy(`kafka://${brokers}`);
  defer(t, () => proxy.stop());
  return { proxy, address: new URL(proxy.url).host };
}

test("a sink's setting that would break a guarantee is refused by name, under any of its names", () => {
  const breaking = [
    ['acks', 1],
    ['request.required.acks', 0],
    ['topic.acks', 1],
    ['topic.request.required.acks', 1],
    ['enable.idempotence', false],
    ['partitioner', 'consistent_random'],
    ['transactional.id', 'mine'],
    ['delivery.report.only.error', true],
    ['queue.buffering.max.messages', 1],
    ['queue.buffering.max.kbytes', 1],
    ['message.timeout.ms', 0],
    ['test.mock.num.brokers', 1],
  ];
  for (const [name, value] of breaking) {
    const relay = () => createOutbox({ connectionString }).relay({ sink: sinkWith({ config: { [name]: value } }) });
    assert.throws(relay, refusedByName(name), name);
  }
});

test("a consumer's setting that would break a guarantee is refused by name", () => {
  const breaking = {
    'group.id': 'other',
    'enable.auto.offset.store': true,
    'enable.auto.commit': false,
    'isolation.level': 'read_uncommitted',
  };
  for (const [name, value] of Object.entries(breaking)) {
    const from = { type: 'kafka', brokers, topics: 'orders', groupId: 'billing', config: { [name]: value } };
    assert.throws(() => createOutbox({ connectionString }).consumer({ from, handler() {} }), refusedByName(name), name);
  }
});

test('a malformed option is refused by name, and a password in it is not repeated', () => {
  const malformed = {
    'sink.topic': { topic: 'orders/{type}' },
    'sink.compression': { compression: 'brotli' },
    'sink.sasl.mechanism': { sasl: { mechanism: 'gssapi', username: 'app', password: 'hunter2' } },
    'sink.brokers': { brokers: `sasl_ssl://app:hunter2@${brokers}` },
    'called tls': { ssl: true },
  };
  for (const [name, options] of Object.entries(malformed)) {
    const relay = () => createOutbox({ connectionString }).relay({ sink: sinkWith(options) });
    assert.throws(relay, refusedByName(name));
    assert.throws(relay, ({ message }) => !message.includes('hunter2'));
  }
});

test('a setting that librdkafka does not know, or that idempotence rules out, rejects start', async (t) => {
  const { start } = await scenario(t);
  for (const [name, value] of Object.entries({ 'no.such.setting': 1, 'max.in.flight': 6, retries: 0 })) {
    await assert.rejects(start({ sink: sinkWith({ config: { [name]: value } }) }), refusedByName(name));
  }
});

test('other settings reach librdkafka, and so do those that agree with ours', async (t) => {
  const [kafka, { outbox, commit, relay }] = [await openKafkaClient(t), await scenario(t)];
  const topic = await kafka.createTopic();
  const [small] = await commit([event('small', 1), event('large', 1, { payload: 'x'.repeat(5_000) })]);
  const config = { 'message.max.bytes': 2_000, acks: -1, 'enable.idempotence': true };
  await relay({ sink: sinkWith({ topic, config }) }).drain();

  assert.deepEqual(idsOfRecords(await kafka.readAll(topic)), [small]);
  assert.match((await outbox.list({ state: 'dead' }))[0].error.message, /too large/);
});

describe('with the broker out of reach', { concurrency: 3 }, () => {
  test('a relay starts with a warning, charges no attempt, and delivers when it is back', async (t) => {
    const [kafka, { proxy, address }] = [await openKafkaClient(t), await proxied(t)];
    const { outbox, commit, start, warned, reaches } = await scenario(t);
    const topic = await kafka.createTopic();
    const id = await commit(event('a', 1));
    proxy.refuse();
    const relay = await start({ sink: sinkWith({ brokers: address, topic }), maxAttempts: 1 });
    const { message } = await warned('BROKER_UNAVAILABLE');
    assert.equal(relay.health().reason.code, 'BROKER_UNAVAILABLE');
    assert.equal((await outbox.list({ id }))[0].attempts, 0);

    proxy.heal();
    await reaches({ pending: 0, dead: 0 });
    assert.deepEqual(idsOfRecords(await kafka.readAll(topic)), [id]);
    await until(() => relay.health().delivering, 'the relay to be healthy');
    assert(message.includes(address), message);
  });

  test('a consumer starts with a warning, and goes on after each outage', async (t) => {
    const [kafka, { proxy, address }] = [await openKafkaClient(t), await proxied(t)];
    const { outbox } = await scenario(t);
    const topic = await kafka.createTopic();
    const [handled, codes] = [[], []];
    const from = { type: 'kafka', brokers: address, topics: topic, groupId: topic };
    const consumer = outbox.consumer({ from, handler: ({ id }) => handled.push(id) });
    consumer.on('warning', ({ code }) => codes.push(code));
    proxy.refuse();
    await consumer.start();
    await until(() => codes.includes('BROKER_UNAVAILABLE'), 'a warning');

    for (const id of ['first', 'second']) {
      const { refused } = proxy.stats;
      proxy.refuse();
      await kafka.send(topic, [{ value: '{}', headers: { id } }]);
      await until(() => proxy.stats.refused > refused, 'an attempt to connect');
      proxy.heal();
      await until(() => handled.includes(id), `the ${id} message`);
    }
    assert.deepEqual(handled, ['first', 'second']);
  });

  test('drain rejects', async (t) => {
    const [{ proxy, address }, { write, relay }] = [await proxied(t), await scenario(t)];
    await write('a:1');
    proxy.refuse();
    await assert.rejects(relay({ sink: sinkWith({ brokers: address }) }).drain(), outboxError('BROKER_UNAVAILABLE'));
  });
});

describe('Node exits unaided after stop', { concurrency: 3 }, () => {
  for (const [state, fault] of Object.entries({ up: 'heal', down: 'refuse', silent: 'swallow' })) {
    test(`with the broker ${state}`, async (t) => {
      const [kafka, { proxy, address }, { url }] = [await openKafkaClient(t), await proxied(t), await scenario(t)];
      const topic = await kafka.createTopic();
      const sink = sinkWith({ brokers: address, topic });
      const from = { type: 'kafka', brokers: address, topics: topic, groupId: topic };
      // The fault strikes only once there are connections, a group to leave, and a record to be confirmed.
      const script = `
        const outbox = createOutbox({ logger: { warn() {} } });
        const commit = () => outbox.transaction(({ enqueue }) => enqueue(${JSON.stringify(event('a', 1))}));
        const relay = outbox.relay({ sink: ${JSON.stringify(sink)} });
        let handler;
        const handled = new Promise((resolve) => { handler = resolve; });
        const consumer = outbox.consumer({ from: ${JSON.stringify(from)}, handler });
        await Promise.all([relay.start(), consumer.start(), commit(), handled]);
        await fetch(process.env.STRIKE_URL, { headers: { connection: 'close' } });
        await commit();
        await Promise.all([relay.stop({ timeoutMs: 500 }), consumer.stop({ timeoutMs: 500 })]);
        console.log('stopped');`;
      const output = await runScript(t, script, { DATABASE_URL: url, STRIKE_URL: await onRequest(t, proxy[fault]) });
      assert.deepEqual(output, { stdout: 'stopped\n', stderr: '' });
    });
  }
});

/** Resolves to a URL that calls `action` before it answers. */
async function onRequest(t, action) {
  const server = createServer((_, response) => {
    action();
    response.end();
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  defer(t, () => server.close());
  return `http://${LOOPBACK}:${server.address().port}`;
}
