import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { startKafka } from '../harness/test-support.mjs';
import { healthyEvents } from '../workload.mjs';
import { prepareFeed } from './kafka/feed.mjs';
import { brokerOf, fromRecord, PARTITIONS, topicOf, toRecord } from './kafka/records.mjs';

/** @import { Broker, Destination, Message, Sink } from '../harness/plugins.mjs' */

const WARM_UP = { topics: 10, backlog: 50_000, aggregates: 1_000, payloadBytes: 250 };

// No contender's batch is refused for its size, and an event for a topic that nobody made fails, as an unroutable one does.
const SERVER_CONFIG = { 'message.max.bytes': 64 << 20, 'auto.create.topics.enable': false };

/** @type {Broker} */
export default {
  async startServer() {
    const { brokers, version, pid, stop } = await startKafka({ config: SERVER_CONFIG, fast: true });
    const url = `kafka://${brokers}`;
    await warmUp(url);
    return { url, pid, stop, name: `Kafka ${version} (one node, ${PARTITIONS} partitions)` };
  },

  createDestination,

  relaySink: (sink) => ({ type: 'kafka', brokers: brokerOf(sink), topic: topicOf(sink, '{aggregateType}') }),

  async consume(sink, onMessage) {
    const { kafka } = await connect(sink);
    const consumer = kafka.consumer({ groupId: randomUUID(), maxWaitTimeInMs: 500, retry: { retries: 10 } });
    const fetching = new Promise((resolve) => consumer.on(consumer.events.FETCH, resolve));
    await consumer.subscribe({ topics: [topicOf(sink)], fromBeginning: true });
    await consumer.run({
      autoCommit: false,
      async eachBatch({ batch }) {
        try {
          for (const record of batch.messages) onMessage(fromRecord(record));
        } catch (error) {
          // Left unhandled, which ends the run. kafkajs would swallow it and try again.
          Promise.reject(error);
        }
      },
    });
    await fetching;
    return () => consumer.disconnect();
  },

  async connectPublisher(sink) {
    const { kafka, Partitioners } = await connect(sink);
    const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
    await producer.connect();
    /** @param {Message[]} messages */
    const publishBatch = (messages) =>
      producer.send({ topic: topicOf(sink), acks: -1, messages: messages.map(toRecord) });
    return { publish: gathering(publishBatch), publishBatch, close: () => producer.disconnect() };
  },

  prepareFeed,
};

/**
 * kafkajs does no batching, and when idempotent has one request in flight. So messages gather behind that one.
 * @param {(messages: Message[]) => Promise<unknown>} publishBatch
 */
function gathering(publishBatch) {
  /** @type {Message[]} */
  const gathered = [];
  /** @type {Promise<unknown>} */
  let latest = Promise.resolve();
  const send = () => publishBatch(gathered.splice(0));
  return (/** @type {Message} */ message) => {
    if (gathered.push(message) === 1) latest = latest.then(send, send);
    return latest;
  };
}

/**
 * A topic is deleted in the background, so each has a new name.
 * @param {string} url
 * @returns {Promise<Destination>}
 */
async function createDestination(url) {
  const sink = { type: 'kafka', url, topicPrefix: `outbox.${randomUUID().slice(0, 8)}` };
  const topic = topicOf(sink);
  const admin = (await connect(sink)).kafka.admin();
  await admin.connect();
  await admin.createTopics({ topics: [{ topic, numPartitions: PARTITIONS }], waitForLeaders: false });
  const depth = async () => (await admin.fetchTopicOffsets(topic)).reduce((sum, { high }) => sum + Number(high), 0);
  // It is confirmed a moment before it can be used.
  for (let tries = 0; tries < 100 && (await depth().catch(() => -1)) < 0; tries++) await sleep(50);
  return { sink, depth, remove: () => admin.deleteTopics({ topics: [topic] }).finally(() => admin.disconnect()) };
}

/**
 * Otherwise the first contender would pay for the broker's compiler.
 * @param {string} url
 */
async function warmUp(url) {
  const messages = Array.from(healthyEvents(WARM_UP), ({ payload, ...event }) => {
    return { ...event, payloadJson: JSON.stringify(payload), createdAtMs: 0 };
  });
  for (let round = 0; round < WARM_UP.topics; round++) {
    const { sink, remove } = await createDestination(url);
    const feed = await prepareFeed(sink, messages);
    await feed().finally(remove);
  }
}

/**
 * Loads kafkajs late, so that a relay with a client of its own is not charged its memory.
 * @param {Sink} sink
 */
async function connect(sink) {
  const { Kafka, Partitioners, logLevel } = (await import('kafkajs')).default;
  const kafka = new Kafka({ brokers: [brokerOf(sink)], logLevel: logLevel.NOTHING, connectionTimeout: 10_000 });
  return { kafka, Partitioners };
}
