import { headersOf, openKafkaClient } from '../kafka-client.mjs';

// Kafka's default of 1 MB is less than the suites' largest payload.
const ROOMY = { 'max.message.bytes': 8 << 20 };

/** A topic of the test's own, read by an independent client. */
export async function openKafka(t) {
  const client = await openKafkaClient(t);
  const topic = await client.createTopic({ partitions: 3, config: ROOMY });
  const received = [];
  const { settled } = await client.read(topic, (record) => received.push(fromKafka(record)));
  return { sink: { type: 'kafka', brokers: client.brokers, topic }, received, settled, headerValue: String };
}

function fromKafka(record) {
  const { id, type, aggregate_type: aggregateType, correlation_id: correlationId, ...headers } = headersOf(record);
  return { id, type, aggregateType, aggregateId: record.key?.toString(), body: record.value, headers, correlationId };
}
