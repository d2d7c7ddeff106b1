import amqp from 'amqplib';

const COPY = 'copy';

/**
 * Hears every event on the exchange, and publishes some of them a second time.
 * @param {string} url
 * @param {string} exchange
 * @param {(type: string, orderId: string) => boolean} shouldRepeat
 */
export async function openWiretap(url, exchange, shouldRepeat) {
  const connection = await amqp.connect(url, { noDelay: true });
  const channel = await connection.createConfirmChannel();
  await channel.assertExchange(exchange, 'topic');
  const { queue } = await channel.assertQueue('', { exclusive: true });
  await channel.bindQueue(queue, exchange, '#');

  /** @type {Map<string, { eventIds: Set<string>, orderIds: Set<string>, repeated: number }>} */
  const byType = new Map();
  /** @param {string} type */
  function heard(type) {
    const record = byType.get(type) ?? { eventIds: new Set(), orderIds: new Set(), repeated: 0 };
    byType.set(type, record);
    return record;
  }

  /** @param {import('amqplib').ConsumeMessage | null} message */
  function hear(message) {
    if (!message || message.properties.appId === COPY) return;
    const { type, messageId, correlationId } = message.properties;
    const record = heard(type);
    const isFirst = !record.eventIds.has(messageId);
    record.eventIds.add(messageId);
    record.orderIds.add(correlationId);
    if (isFirst && shouldRepeat(type, correlationId)) {
      channel.publish(exchange, type, message.content, { ...message.properties, appId: COPY });
      record.repeated += 1;
    }
  }
  await channel.consume(queue, hear, { noAck: true });

  const queues = [`${exchange}.payments`, `${exchange}.shipping`];
  return {
    heard,
    /** Whether no message waits for a consumer. */
    async isQuiet() {
      await channel.waitForConfirms();
      const states = await Promise.all(queues.map((name) => channel.checkQueue(name)));
      return states.every(({ messageCount }) => messageCount === 0);
    },
    /** Removes all that the chain has declared. */
    async close() {
      for (const name of queues)
        await Promise.all([channel.deleteQueue(name), channel.deleteQueue(`${name}.sessions`)]);
      await channel.deleteExchange(exchange);
      await connection.close();
    },
  };
}
