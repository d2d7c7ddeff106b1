import { startRabbitMq } from '../harness/test-support.mjs';
import { EVENT_TYPE } from '../workload.mjs';
import { prepareFeed } from './rabbitmq/feed.mjs';

/** @import { Broker, Message } from '../harness/plugins.mjs' */

const EXCHANGE = 'events';
const QUEUE = 'events';
const CONTENT_TYPE = 'application/json';

/** @type {Broker} */
export default {
  async startServer() {
    const { url, pid, stop } = await startRabbitMq();
    const model = await connect(url);
    const { product, version } = model.connection.serverProperties;
    await model.close();
    return { url, pid, stop, name: `${product} ${version}` };
  },

  async createDestination(url, { queue }) {
    const model = await connect(url);
    const channel = await model.createChannel();
    // The cheapest routing leaves the most room for the relays to differ.
    await channel.assertExchange(EXCHANGE, 'direct', { durable: true });
    await channel.assertQueue(QUEUE, { durable: true, arguments: { 'x-queue-type': queue } });
    await channel.bindQueue(QUEUE, EXCHANGE, EVENT_TYPE);
    return {
      sink: { type: 'rabbitmq', url, exchange: EXCHANGE },
      depth: async () => (await channel.checkQueue(QUEUE)).messageCount,
      remove: () => channel.deleteQueue(QUEUE).finally(() => model.close()),
    };
  },

  async consume({ url }, onMessage) {
    const model = await connect(url);
    const channel = await model.createChannel();
    await channel.consume(QUEUE, (delivery) => delivery && onMessage(fromDelivery(delivery)), { noAck: true });
    return () => model.close();
  },

  async connectPublisher({ url }, goal) {
    // amqplib writes each message on its own, so Nagle's algorithm helps its throughput and hurts its latency.
    const model = await connect(url, { noDelay: goal === 'latency' });
    const channel = await model.createConfirmChannel();
    /**
     * @param {Message} message
     * @param {(error: unknown) => void} [onConfirm]
     */
    const send = (message, onConfirm) =>
      channel.publish(EXCHANGE, message.type, Buffer.from(message.payloadJson), propertiesOf(message), onConfirm);
    return {
      publish: (message) =>
        new Promise((resolve, reject) => send(message, (error) => (error ? reject(error) : resolve(undefined)))),
      publishBatch(messages) {
        for (const message of messages) send(message);
        return channel.waitForConfirms();
      },
      close: () => model.close(),
    };
  },

  async prepareFeed({ url }, messages) {
    const model = await connect(url);
    return prepareFeed(await model.createConfirmChannel(), EXCHANGE, messages);
  },
};

/**
 * Loads amqplib late, so that a relay with a client of its own is not charged its memory.
 * @param {string} url
 */
async function connect(url, socketOptions = { noDelay: true }) {
  return (await import('amqplib')).connect(url, socketOptions);
}

/** @param {Message} message */
function propertiesOf({ id, aggregateType, aggregateId, type, createdAtMs }) {
  return {
    mandatory: true,
    persistent: true,
    messageId: id,
    type,
    contentType: CONTENT_TYPE,
    timestamp: Math.floor(createdAtMs / 1000),
    headers: { aggregate_type: aggregateType, aggregate_id: aggregateId },
  };
}

/**
 * @param {import('amqplib').Message} delivery
 * @returns {Message}
 */
function fromDelivery({ properties, content }) {
  const { messageId: id, type, contentType, timestamp, deliveryMode, headers } = properties;
  const { aggregate_type: aggregateType, aggregate_id: aggregateId } = headers ?? {};
  if (
    !(id && type && timestamp && aggregateType && aggregateId && deliveryMode === 2 && contentType === CONTENT_TYPE)
  ) {
    throw new Error(`A message lacks the properties that all contenders must send: ${JSON.stringify(properties)}`);
  }
  return { id, aggregateType, aggregateId, type, payloadJson: content.toString(), createdAtMs: timestamp * 1000 };
}
