import amqp from 'amqplib';
import { defer, uniqueName } from '../support/fixture.mjs';

/** A queue that nobody reads yet: a consumer's `from`, a sink that leads to it, and a foreign producer. */
export async function openQueue(t) {
  const [url, queue] = [process.env.TEST_AMQP_URL, uniqueName('queue')];
  const connection = await amqp.connect(url, { noDelay: true });
  const channel = await connection.createChannel();
  defer(t, () => channel.deleteQueue(queue).finally(() => connection.close()));
  await channel.assertQueue(queue);
  return {
    from: { type: 'rabbitmq', url, queue, sessions: false },
    sink: { type: 'rabbitmq', url, exchange: '', routingKey: queue },
    send: (messageId, properties) => channel.sendToQueue(queue, Buffer.from('{}'), { messageId, ...properties }),
  };
}
