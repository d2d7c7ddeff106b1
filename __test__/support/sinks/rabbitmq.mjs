import amqp from 'amqplib';
import { defer, uniqueName } from '../fixture.mjs';
import { until } from '../until.mjs';

/** An exchange and a queue of the test's own, read by an independent client. */
export async function openRabbitMq(t, { url = process.env.TEST_AMQP_URL, bindings = ['#'] } = {}) {
  const connection = await amqp.connect(url, { noDelay: true });
  connection.on('error', () => {});
  const channel = await connection.createChannel();
  const [exchange, queue] = [uniqueName('exchange'), uniqueName('queue')];
  defer(t, async () => {
    await Promise.allSettled([channel.deleteQueue(queue), channel.deleteExchange(exchange)]);
    await connection.close().catch(() => {});
  });

  await channel.assertExchange(exchange, 'topic');
  await channel.assertQueue(queue);
  const bind = (pattern) => channel.bindQueue(queue, exchange, pattern);
  for (const pattern of bindings) await bind(pattern);

  const received = [];
  const markers = new Set();
  const receive = (message) => {
    if (message?.properties.appId === 'marker') markers.add(message.content.toString());
    else if (message) received.push(fromAmqp(message));
  };
  await channel.consume(queue, receive, { noAck: true });

  const settled = async () => {
    const marker = uniqueName('marker');
    channel.sendToQueue(queue, Buffer.from(marker), { appId: 'marker' });
    await until(() => markers.has(marker), 'the queue to be read to its end');
  };
  return { sink: { type: 'rabbitmq', url, exchange }, received, settled, channel, exchange, queue, bind };
}

function fromAmqp({ content, fields, properties }) {
  const { aggregate_type: aggregateType, aggregate_id: aggregateId, ...headers } = properties.headers ?? {};
  const { messageId: id, type, correlationId } = properties;
  return { id, type, aggregateType, aggregateId, body: content, headers, correlationId, fields, properties };
}
