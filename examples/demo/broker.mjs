import amqp from 'amqplib';

/** @typedef {{ type: string, aggregateId: string, payloadJson: string | undefined }} Arrival */

/**
 * A sink whose events end up in `receive`: through RabbitMQ at AMQP_URL, or else directly.
 * @param {string} exchange
 * @param {(event: Arrival) => void} receive
 * @returns {Promise<{ name: string, sink: import('pg-outbox-relay').Sink, close(): Promise<void> }>}
 */
export async function openBroker(exchange, receive) {
  const url = process.env.AMQP_URL;
  if (!url) {
    const name = 'a JavaScript handler (set AMQP_URL to use RabbitMQ)';
    return { name, sink: { type: 'handler', publish: receive }, close: async () => {} };
  }

  // RabbitMQ deletes this queue, and then the exchange, when the connection ends in any way.
  const connection = await amqp.connect(url);
  const channel = await connection.createChannel();
  await channel.assertExchange(exchange, 'topic', { durable: false, autoDelete: true });
  const { queue } = await channel.assertQueue('', { exclusive: true });
  await channel.bindQueue(queue, exchange, '#');
  await channel.consume(queue, (message) => {
    if (!message) return;
    const { type, headers } = message.properties;
    receive({ type, aggregateId: headers?.aggregate_id, payloadJson: message.content.toString() });
    channel.ack(message);
  });
  return { name: 'RabbitMQ at AMQP_URL', sink: { type: 'rabbitmq', url, exchange }, close: () => connection.close() };
}
