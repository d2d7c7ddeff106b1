import { uniqueName } from '../fixture.mjs';
import { openKafkaClient } from '../kafka-client.mjs';
import { until } from '../until.mjs';

// So that a test waits less for a commit or a rebalance, and for the take-over from a consumer that was killed.
const BRISK = { 'auto.commit.interval.ms': 50, 'heartbeat.interval.ms': 200 };
const MORTAL = { ...BRISK, 'session.timeout.ms': 4_000 };
const RECORDS_PER_REQUEST = 500;

/** Several partitions, so that a second consumer gets a share. */
export async function openKafka(t, { partitions = 4 } = {}) {
  const client = await openKafkaClient(t);
  const topic = await client.createTopic({ partitions, config: { 'max.message.bytes': 64 << 20 } });
  const groupId = uniqueName('group');

  async function send(messages) {
    for (let from = 0; from < messages.length; from += RECORDS_PER_REQUEST) {
      await client.send(topic, messages.slice(from, from + RECORDS_PER_REQUEST).map(toRecord));
    }
  }

  async function unacknowledged() {
    const [ends, committed] = await Promise.all([client.ends(topic), client.committed(groupId, topic)]);
    return ends.reduce((sum, end, partition) => sum + end - committed[partition], 0);
  }
  const acknowledged = () => until(async () => (await unacknowledged()) === 0, 'every offset to be committed');

  const from = { type: 'kafka', brokers: client.brokers, topics: topic, groupId, config: BRISK };
  return {
    from,
    mortalFrom: { ...from, config: MORTAL },
    queue: groupId,
    send,
    unacknowledged,
    acknowledged,
    client,
    topic,
  };
}

function toRecord({ id, type, aggregateType, aggregateId, correlationId, headers, body }) {
  const all = { ...headers, id, type, aggregate_type: aggregateType, correlation_id: correlationId };
  const given = Object.entries(all).filter(([, value]) => value !== undefined);
  return {
    key: aggregateId === undefined ? null : String(aggregateId),
    value: Buffer.from(body),
    headers: Object.fromEntries(given.map(([name, value]) => [name, Buffer.isBuffer(value) ? value : String(value)])),
  };
}
