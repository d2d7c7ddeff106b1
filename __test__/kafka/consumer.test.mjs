// Groups, offsets and partitions. What a consumer promises on any broker is in the consumer suite.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import kafkajs from 'kafkajs';
import { event, uniqueName } from '../support/fixture.mjs';
import { assertHistory } from '../support/history.mjs';
import { openKafka } from '../support/inlets/kafka.mjs';
import { idsOfRecords } from '../support/kafka-client.mjs';
import { gate, range, scenario } from '../support/scripted.mjs';
import { until } from '../support/until.mjs';

const message = (id, aggregateId = id) => ({ id, type: 'Placed', aggregateType: 'Order', aggregateId, body: '{}' });

async function setUp(t, { partitions = 1 } = {}) {
  const [inlet, context] = [await openKafka(t, { partitions }), await scenario(t)];
  async function consume(handler, { from, ...more } = {}) {
    const consumer = context.outbox.consumer({ from: { ...inlet.from, ...from }, handler, ...more });
    await consumer.start();
    return consumer;
  }
  const committed = () => inlet.client.committed(inlet.from.groupId, inlet.topic);
  return { ...context, ...inlet, consume, committed };
}

test('a new group starts at the earliest offset, and an old one where it stopped', async (t) => {
  const { sql, send, consume, committed } = await setUp(t);
  const positions = [];
  const handler = ({ position }) => positions.push(position);
  await send(['1', '2', '3'].map((id) => message(id, 'a')));
  const first = await consume(handler, { from: { config: { 'auto.commit.interval.ms': 3_600_000 } } });
  await until(() => positions.length === 3, 'the earlier messages');
  await first.stop();
  await until(async () => (await committed())[0] === 3, 'the commit that stop makes');

  // Now only the offset can keep them from being handled again.
  await sql('TRUNCATE outbox_inbox');
  await send([message('4', 'a')]);
  await consume(handler);
  await until(() => positions.includes('0:3'), 'the later message');
  assert.deepEqual(positions, ['0:0', '0:1', '0:2', '0:3']);
});

test('an offset is committed only behind messages that are all finished', async (t) => {
  const { client, topic, consume, committed, acknowledged } = await setUp(t, { partitions: 2 });
  const send = (partition, ids) =>
    client.send(
      topic,
      ids.map((id) => ({ partition, key: id, value: '{}', headers: { id } })),
    );
  const [held, handled] = [gate(t), []];
  await send(0, ['a', 'b', 'slow', 'c', 'd']);
  await consume(({ id }) => (id === 'slow' ? held.opened : handled.push(id)));
  await until(() => handled.length === 4, 'the messages around the slow one');

  // The other partition's commit shows that there has been one since.
  await send(1, ['e']);
  await until(async () => (await committed()).every((offset, partition) => offset >= [2, 1][partition]), 'a commit');
  assert.deepEqual(await committed(), [2, 1]);

  held.open();
  await acknowledged();
  assert.deepEqual(await committed(), [5, 1]);
});

for (const [protocol, config] of Object.entries({
  cooperative: {},
  'broker-side': { 'group.protocol': 'consumer', 'session.timeout.ms': undefined, 'heartbeat.interval.ms': undefined },
  eager: { 'partition.assignment.strategy': 'range' },
})) {
  test(`${protocol} rebalances lose nothing, repeat no effect and keep each aggregate in order`, async (t) => {
    const { sql, from, send, consume, acknowledged } = await setUp(t, { partitions: 6 });
    await sql('CREATE TABLE effects (position bigserial, id text)');
    const history = [];
    const counts = [];
    /** Keeps more waiting than the members can hold, so that every rebalance meets unfinished messages. */
    async function feedUntil(condition, what) {
      await until(async () => {
        if (history.length - counts.reduce((sum, count) => sum + count, 0) < 200) {
          const more = range(120).map((i) => history.length + i);
          history.push(...more.map((n) => ({ id: `m${n}`, aggregate: n % 30, n, outcome: 'committed' })));
          await send(more.map((n) => message(`m${n}`, `a${n % 30}`)));
        }
        return condition();
      }, what);
    }
    async function join() {
      const member = counts.push(0) - 1;
      const handler = async ({ id }, { client }) => {
        await client.query('INSERT INTO effects (id) SELECT $1 FROM pg_sleep(0.005)', [id]);
        counts[member] += 1;
      };
      const options = { from: { config: { ...from.config, ...config } }, concurrency: 3, prefetch: 40 };
      const consumer = await consume(handler, options);
      await feedUntil(() => counts[member] >= 20, `member ${member} to get its share`);
      return consumer;
    }

    const members = [await join(), await join()];
    for (const timeoutMs of [60_000, 0]) {
      members.push(await join());
      await members.shift().stop({ timeoutMs });
    }
    await acknowledged();
    const effects = await sql('SELECT id FROM effects ORDER BY position');
    assertHistory(
      history,
      effects.map(({ id }) => id),
    );
  });
}

test('a consumer that is full for longer than max.poll.interval.ms stays in its group and skips nothing', async (t) => {
  const { client, from, send, consume, acknowledged } = await setUp(t);
  const [held, handled] = [gate(t), []];
  const ids = range(30).map(String);
  await send(ids.map((id) => message(id, 'a')));
  const config = { ...from.config, 'session.timeout.ms': 6_000, 'max.poll.interval.ms': 6_000 };
  const handler = ({ id }) => {
    handled.push(id);
    return held.opened;
  };
  await consume(handler, { from: { config }, prefetch: 5, concurrency: 1 });
  await until(() => handled.length > 0, 'the first message');

  const members = async () =>
    (await client.admin.describeGroups([from.groupId])).groups[0].members.map(({ memberId }) => memberId);
  const [before, outlasted] = [await members(), Date.now() + config['max.poll.interval.ms'] * 1.5];
  await until(async () => {
    assert.deepEqual(await members(), before);
    return Date.now() > outlasted;
  }, 'the interval to pass');

  held.open();
  await acknowledged();
  assert.deepEqual(handled, ids);
});

test("a foreign producer's records are read: no headers of ours, gzip, a binary key, a tombstone", async (t) => {
  const { client, consume } = await setUp(t);
  const aggregateType = uniqueName('Order');
  const topic = await client.createTopic({ topic: `outbox.event.${aggregateType}` });
  const records = [
    { key: 'a', value: '{"n":1}', headers: { id: '1', trace: 'x' }, timestamp: String(Date.UTC(2020, 0)) },
    { key: Buffer.from([0xff, 0x01]), value: 'not JSON', headers: { id: '2' } },
    { key: 'a', value: null, headers: { id: '3' } },
  ];
  await client.send(topic, records, { compression: kafkajs.CompressionTypes.GZIP });
  const seen = new Map();
  await consume((received) => seen.set(received.id, received), { from: { topics: topic } });
  await until(() => seen.size === 3, 'every record');

  const { type, destination, headers, createdAt, ...first } = seen.get('1');
  assert.deepEqual([type, destination, first.aggregateType], [topic, topic, aggregateType]);
  assert.deepEqual([first.payload, headers, createdAt.getTime()], [{ n: 1 }, { trace: 'x' }, Date.UTC(2020, 0)]);
  assert.deepEqual([seen.get('2').aggregateId, seen.get('2').payload], ['ff01', Buffer.from('not JSON')]);
  assert.equal(seen.get('3').payload, null);
});

test("a handler's events go to the same cluster by default", async (t) => {
  const { client, send, consume } = await setUp(t);
  const aggregateType = uniqueName('Invoice');
  const topic = await client.createTopic({ topic: `outbox.event.${aggregateType}` });
  await send([message('1')]);
  let id;
  await consume(async (_, { enqueue }) => {
    id = await enqueue(event('a', 1, { aggregateType }));
  });
  await until(async () => (await client.ends(topic))[0] > 0, "the handler's event");
  assert.deepEqual(idsOfRecords(await client.readAll(topic)), [id]);
});

test('a header whose name is not UTF-8 is left out, and its record is handled', async (t) => {
  const { client, topic, consume } = await setUp(t);
  // kafkajs takes only text as a name, so the byte is swapped as it is written.
  const { write } = Buffer.prototype;
  const mock = t.mock.method(Buffer.prototype, 'write', function (text, at, ...rest) {
    return text === '~' ? this.writeUInt8(0xff, at) : write.call(this, text, at, ...rest);
  });
  await client.send(topic, [{ key: 'a', value: '{}', headers: { id: '1', '~': 'x' } }]);
  mock.mock.restore();
  const seen = [];
  await consume(({ id, headers }) => seen.push({ id, headers }));
  await until(() => seen.length > 0, 'the record');
  assert.deepEqual(seen, [{ id: '1', headers: {} }]);
});

test('a partition that cannot be read gets a warning', async (t) => {
  const { send, consume, warnings } = await setUp(t);
  await send([message('1')]);
  await consume(() => {}, { from: { config: { 'auto.offset.reset': 'error' } } });
  assert.match(await until(() => warnings[0], 'a warning'), /Cannot read .* offset/);
});

test('a record with no id that is read twice is one dead letter', async (t) => {
  const { outbox, client, from, topic, send, consume, acknowledged } = await setUp(t);
  await send([message(undefined, 'a')]);
  for (let round = 0; round < 2; round++) {
    const consumer = await consume(() => {});
    await acknowledged();
    await consumer.stop();
    await until(async () => (await client.admin.describeGroups([from.groupId])).groups[0].state === 'Empty');
    await client.admin.setOffsets({ groupId: from.groupId, topic, partitions: [{ partition: 0, offset: '0' }] });
  }
  assert.equal((await outbox.inbox.list()).length, 1);
});
