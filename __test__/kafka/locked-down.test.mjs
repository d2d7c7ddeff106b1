// A cluster as production has them: TLS, SASL, ACLs, and no topics made on demand. One node serves all these tests.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { after, before, describe, test } from 'node:test';
import { event, uniqueName } from '../support/fixture.mjs';
import { ACL_SETTINGS, aclRule, idsOfRecords, openKafkaClient } from '../support/kafka-client.mjs';
import { outboxError } from '../support/outbox-checks.mjs';
import { named, nameOf, only, QUICK_RETRIES, scenario, series, spread } from '../support/scripted.mjs';
import { makeCertificates } from '../support/servers/certificates.mjs';
import { startKafka } from '../support/servers/kafka.mjs';
import { until } from '../support/until.mjs';

const LOGIN = { mechanism: 'scram-sha-512', username: 'app', password: uniqueName('password') };

let server;
let certificates;

before(async () => {
  certificates = await makeCertificates();
  const config = { ...ACL_SETTINGS, 'auto.create.topics.enable': false, 'super.users': 'User:ANONYMOUS' };
  server = await startKafka({ config, tls: certificates.server, scram: { app: LOGIN.password } });
});
after(() => server?.stop());

const trusting = (path) => ({ ca: readFileSync(path, 'utf8') });

async function setUp(t) {
  const [kafka, context] = [await openKafkaClient(t, server.brokers), await scenario(t)];
  const topic = await kafka.createTopic();
  const access = { type: 'kafka', brokers: server.secureBrokers, tls: trusting(certificates.ca), sasl: LOGIN };
  const handled = [];
  const consumer = (from) =>
    context.outbox
      .consumer({ from: { ...access, topics: topic, groupId: topic, ...from }, handler: ({ id }) => handled.push(id) })
      .on('warning', (warning) => context.heard.push(warning));
  const arrived = async (name) =>
    (await kafka.readAll(name)).map(({ key, value }) => nameOf({ aggregateId: key, body: value }));
  return { ...context, kafka, topic, sink: { ...access, topic }, consumer, handled, arrived };
}

describe('over TLS', { concurrency: 3 }, () => {
  for (const mechanism of ['scram-sha-256', 'scram-sha-512', 'plain']) {
    test(`an event is sent and consumed with ${mechanism}`, async (t) => {
      const { kafka, topic, sink, commit, start, consumer, handled, heard } = await setUp(t);
      const sasl = { ...LOGIN, mechanism };
      await start({ sink: { ...sink, sasl } });
      await consumer({ sasl }).start();
      const id = await commit(event('a', 1));
      await until(() => handled.length > 0, 'the message');
      assert.deepEqual([handled, idsOfRecords(await kafka.readAll(topic)), heard], [[id], [id], []]);
    });
  }

  const refusals = {
    'a wrong SCRAM password': () => [{ sasl: { ...LOGIN, password: 'hunter2' } }, /authentication/i],
    'a wrong PLAIN password': () => [
      { sasl: { ...LOGIN, mechanism: 'plain', password: 'hunter2' } },
      /authentication/i,
    ],
    'a certificate from another CA': () => [{ tls: trusting(certificates.otherCa) }, /certificate/],
    'a certificate that Node does not trust': () => [{ tls: true }, /certificate/],
  };
  for (const [name, make] of Object.entries(refusals)) {
    test(`${name} rejects the start of a relay and of a consumer`, async (t) => {
      const { sink, start, consumer } = await setUp(t);
      const [options, reason] = make();
      const isRefusal = (error) => outboxError('BROKER_REFUSED', reason)(error) && !error.message.includes('hunter2');
      await assert.rejects(start({ sink: { ...sink, ...options } }), isRefusal);
      await assert.rejects(consumer(options).start(), isRefusal);
    });
  }

  test('rejectUnauthorized: false takes any certificate', async (t) => {
    const { sink, write, relay } = await setUp(t);
    await write('a:1');
    const { delivered } = await relay({ sink: { ...sink, tls: { rejectUnauthorized: false } } }).drain();
    assert.equal(delivered, 1);
  });
});

// Each makes a topic unusable, and resolves to the function that mends it.
const OBSTACLES = {
  missing: async (kafka, topic) => () => kafka.createTopic({ topic }),
  hidden: denying('ALL'),
  'read-only': denying('WRITE'),
};

function denying(operation) {
  return async (kafka, topic) => {
    await kafka.createTopic({ topic });
    const denial = aclRule('DENY', operation, { topic });
    await kafka.addRules([denial, aclRule('ALLOW', 'ALL', { topic })]);
    return () => kafka.admin.deleteAcls({ filters: [denial] });
  };
}

describe('a topic that is', { concurrency: 3 }, () => {
  for (const [state, obstruct] of Object.entries(OBSTACLES)) {
    test(`${state} makes only its own events wait, is named in a warning, and gets them in order later`, async (t) => {
      const { kafka, topic, sink, commit, write, start, warned, reaches, arrived, heard } = await setUp(t);
      const destination = uniqueName('topic');
      const mend = await obstruct(kafka, destination);
      const held = [...series('a', 3), ...series('b', 3)];
      await commit([...held.map((name) => named(name, { destination })), named('early:1')]);
      await start({ sink, ...QUICK_RETRIES });

      const { message } = await warned('TOPIC_UNAVAILABLE');
      assert(message.includes(`"${destination}"`), message);
      await write(spread('late', 20));
      await reaches({ pending: held.length, retrying: 2, dead: 0 });
      assert.deepEqual((await arrived(topic)).toSorted(), ['early:1', ...spread('late', 20)].toSorted());

      await mend();
      await reaches({ pending: 0, dead: 0 });
      const names = await arrived(destination);
      assert.deepEqual([only('a', names), only('b', names)], [series('a', 3), series('b', 3)]);
      assert.deepEqual(new Set(heard.map(({ code }) => code)), new Set(['TOPIC_UNAVAILABLE']));
    });
  }
});

describe('a consumer', { concurrency: 3 }, () => {
  const obstacles = { missing: OBSTACLES.missing, hidden: OBSTACLES.hidden, 'write-only': denying('READ') };
  for (const [state, obstruct] of Object.entries(obstacles)) {
    test(`names a topic that is ${state}, reads its others meanwhile, and reads that one later`, async (t) => {
      const { kafka, topic, consumer, handled, warned } = await setUp(t);
      const late = uniqueName('topic');
      const mend = await obstruct(kafka, late);
      await consumer({ topics: [late, topic], config: { 'topic.metadata.refresh.interval.ms': 500 } }).start();
      const { message } = await warned('TOPIC_UNAVAILABLE');
      assert(message.includes(late), message);
      await kafka.send(topic, [{ value: '{}', headers: { id: 'meanwhile' } }]);
      await until(() => handled.length === 1, 'the message of the other topic');

      await mend();
      await kafka.send(late, [{ value: '{}', headers: { id: 'later' } }]);
      await until(() => handled.length === 2, 'the message of the mended topic');
      assert.deepEqual(handled, ['meanwhile', 'later']);
    });
  }

  test('that is left with no partition is healthy again once its missing topic is there', async (t) => {
    const { kafka, consumer } = await setUp(t);
    const late = uniqueName('topic');
    const pair = [1, 2].map(() => consumer({ topics: late, config: { 'topic.metadata.refresh.interval.ms': 500 } }));
    await Promise.all(pair.map((each) => each.start()));
    const reasons = () => pair.map((each) => each.health().reason?.code);
    await until(() => reasons().every((code) => code === 'TOPIC_UNAVAILABLE'), 'both to miss the topic');

    await kafka.createTopic({ topic: late, partitions: 1 });
    await until(() => pair.every((each) => each.health().delivering), 'both to be healthy');
    assert.deepEqual(reasons(), [undefined, undefined]);
  });

  test('warns of a group that it may not join, and joins when it may', async (t) => {
    const { kafka, topic, consumer, handled, warned } = await setUp(t);
    const denial = aclRule('DENY', 'READ', { group: topic });
    await kafka.addRules([denial, aclRule('ALLOW', 'ALL', { group: topic })]);
    await kafka.send(topic, [{ value: '{}', headers: { id: 'first' } }]);
    await consumer().start();
    assert.match((await warned('BROKER_REFUSED')).message, /group/i);

    await kafka.admin.deleteAcls({ filters: [denial] });
    await until(() => handled.length > 0, 'the message');
    assert.deepEqual(handled, ['first']);
  });
});
