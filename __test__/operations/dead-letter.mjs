import { openRabbitMq } from '../support/inlets/rabbitmq.mjs';
import { until } from '../support/until.mjs';
import { operated, PermanentError } from './scenario.mjs';

/** A running consumer that has stored the message `m1` as dead, and handles it after `mend()`. */
export async function deadLetter(t) {
  const inlet = await openRabbitMq(t);
  const context = await operated(t);
  const handled = [];
  let isMended = false;
  const handler = ({ id }) => {
    if (id === 'm1' && !isMended) throw new PermanentError('No such customer');
    handled.push(id);
  };
  const consumer = context.outbox.consumer({ from: inlet.from, sink: { type: 'handler', publish() {} }, handler });
  await consumer.start();
  const send = (id) => inlet.send([{ id, type: 'OrderChanged', aggregateType: 'Order', aggregateId: id, body: '{}' }]);
  await send('m1');
  await until(async () => (await context.outbox.status()).inbox.dead === 1);
  const mend = () => {
    isMended = true;
  };
  return { ...context, consumer, handled, send, mend };
}
