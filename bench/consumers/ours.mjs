import { createRequire } from 'node:module';
import ours from '../contenders/ours.mjs';

/** @type {typeof import('../../index.js')} */
const { createOutbox } = createRequire(import.meta.url)('../..');

/** @type {import('../processes/receiver.mjs').Receiver} */
export default {
  install: ours.install,
  async start({ pool, url, queue, replyQueue, concurrency, prefetch, handler }) {
    const consumer = createOutbox({ pool }).consumer({
      from: { type: 'rabbitmq', url, queue },
      sink: { type: 'rabbitmq', url, exchange: '', routingKey: replyQueue },
      concurrency,
      prefetch,
      handler,
    });
    await consumer.start();
    return () => consumer.stop();
  },
};
